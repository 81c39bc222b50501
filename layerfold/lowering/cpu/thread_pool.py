"""A thread pool within a module, which a Session lends its threads to.

IREE's own workers sleep after 10 microseconds without work, and its caller sleeps through a call.
Here the caller works too, and its workers spin between layers. Each export is wrapped: with a pool
attached, its first workgroup shares out all of them, and the others return at once. Without one,
as under IREE's tools, the module is an ordinary one.

Each thread has chunks of its own, which keeps a band of the image in one core's cache. Having done
those, it takes any that are unclaimed, so a worker that is slow or absent holds nobody up. Workers
yield their core between chunks before their time slice ends, so as not to lose it within one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from iree.compiler import ir

from layerfold.dialect.types import INT32, INT64
from layerfold.lowering.emit import native
from layerfold.lowering.emit.builder import (
    attribute,
    children,
    create,
    inside,
    segments,
    temporarily,
    value,
)
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, as_index
from layerfold.lowering.emit.loops import branch, loop, when
from layerfold.lowering.emit.native import Words, as_long_as, as_pointer, as_word, word
from layerfold.lowering.emit.tensors import Tensor, tensor_type
from layerfold.support.thread_pool import ATTACH, LINE, Member, Shared

_MEMORY, _SHARER = "pool_memory", "pool_sharer"
_SHARE, _TAKE, _SERVE = "pool_share", "pool_take", "pool_serve"
_MOST_CHUNKS = 4
# In microseconds. Linux's shortest time slice is 700, and twice that with two cores.
_SLICE, _PATIENCE, _WAKEFUL = 700, 50, 400
# Bytes into IREE's state of a dispatch.
_COUNTS = (12, np.uint32), (16, np.uint32), (20, np.uint16)


@dataclass(frozen=True, kw_only=True)
class _Instructions:
    """Each writes `$0`. `rate` is the clock's ticks in a second, which need not be exact."""

    pause: str
    clock: str
    rate: str
    get_float_mode: str
    set_float_mode: str
    clobbers: str = ""
    entry: str = "ccc"
    """The calling convention that suits every system's C compiler, for no arguments."""

    def __call__(self, text: str, *operands: Expr) -> Expr:
        return native.assembly(text, "=&r" + ",r" * len(operands) + self.clobbers, *operands)


_ARCHITECTURES = {
    "x86_64": _Instructions(
        pause="pause",
        clock="rdtsc; shlq $$32, %rdx; leaq (%rax,%rdx), $0",
        rate="movabsq $$2500000000, $0",
        get_float_mode="stmxcsr ($1); movq ($1), $0",
        set_float_mode="ldmxcsr ($1)",
        clobbers=",~{rax},~{rdx},~{flags},~{memory}",
        entry="win64cc",
    ),
    "aarch64": _Instructions(
        pause="isb",
        clock="mrs $0, cntvct_el0",
        rate="mrs $0, cntfrq_el0",
        get_float_mode="mrs $0, fpcr; str $0, [$1]",
        set_float_mode="ldr $0, [$1]; msr fpcr, $0",
        clobbers=",~{memory}",
    ),
}


@contextmanager
def attachable(module: ir.Module) -> Iterator[None]:
    """Meanwhile `module` has the function `ATTACH`, whose kernel `add_pool` replaces."""
    with temporarily(module):
        address = tensor_type([1], INT64)
        type = ir.FunctionType.get([address], [address])
        with inside(
            create("func.func", regions=1, sym_name=ATTACH, function_type=type), address
        ) as (x,):
            with (dispatch := Dispatch(ATTACH)).body([Tensor(x, (1,), INT64)]) as (given,):
                dispatch.result((1,), INT64)[0] = given[0]
            create("func.return", [dispatch.call()[0].mlir])
        yield


def add_pool(architecture: str, module: ir.Module) -> None:
    """To a module at `native.PHASE`. Earlier passes cannot follow a call through a pointer."""
    with module.context, ir.Location.unknown():
        for each in (x for x in children(module.operation) if x.name == "hal.executable"):
            *exports, code, _ = children(children(each)[0])
            functions = ir.SymbolTable(code)
            with ir.InsertionPoint(code.regions[0].blocks[0]):
                native.variable(_SHARER)
                for export in exports:
                    name = export.attributes["sym_name"].value
                    if name.startswith(ATTACH):
                        functions.erase(functions[name])
                        _pool(_ARCHITECTURES[architecture], name)
                        native.convert(code)
                    elif "workgroup_local_memory" not in export.attributes:  # Workers have none.
                        _wrap(functions[name].operation)


def _wrap(kernel: ir.Operation) -> None:
    name = kernel.attributes["sym_name"].value
    kernel.attributes["sym_name"] = attribute(own := f"{name}_workgroup")
    kernel.attributes["no_inline"] = ir.UnitAttr.get()
    with native.function(name, 3) as arguments:
        pointer, entry = native.pointer_type(), ir.InsertionPoint.current.block
        sharer = value("llvm.load", [native.symbol(_SHARER)], pointer)
        operands = [sharer, value("llvm.mlir.zero", [], pointer)]
        is_null = value("llvm.icmp", operands, ir.IntegerType.get_signless(1), predicate=0)
        alone, shared = entry.create_after(), entry.create_after()
        groups = {"operandSegmentSizes": segments(1, 0, 0)}
        ir.Operation.create("llvm.cond_br", [], [is_null], groups, [alone, shared])
    with ir.InsertionPoint(alone):
        create("llvm.return", [native.call(own, arguments)])
    with ir.InsertionPoint(shared):
        create("llvm.return", [native.call(sharer, [*arguments, native.symbol(own)])])


def _pool(cpu: _Instructions, attach: str) -> None:
    native.variable(_MEMORY)
    for emit in _take, _share, _serve:
        emit(cpu)
    with native.function(attach, 3) as (_, state, _):
        bindings = Words(Words(as_word(state))[native.BINDINGS])
        _global(_MEMORY)[0] = Words(bindings[0])[0]
        _global(_SHARER)[0] = as_word(native.symbol(_SHARE))
        Words(bindings[1])[0] = as_word(native.symbol(_SERVE))
        _return()


def _global(name: str) -> Words:
    return Words(as_word(native.symbol(name)))


def _member(pool: Words, number: Expr) -> Words:
    return pool + (number * LINE + int(Shared.MEMBERS))


def _return(status: Expr | int = 0) -> None:
    create("llvm.return", [word(status).to(INT32).mlir])


def _call_c(function: Expr, first: Expr | int = 0, second: Expr | int = 0) -> None:
    """The arguments go where both of x86-64's conventions look, with Windows's spare stack."""
    arguments = [first, second, second, first, *[0] * 6]
    native.call(as_pointer(function), [word(each).mlir for each in arguments])


def _yield(pool: Words) -> None:
    with when(pool[Shared.YIELD] > 0):
        _call_c(pool[Shared.YIELD])


def _ticks(cpu: _Instructions, microseconds: int) -> Expr:
    return cpu(cpu.rate) * microseconds // 1_000_000


def _counts(state: Words) -> list[Expr]:
    return [state.field(byte, np.dtype(dtype)) for byte, dtype in _COUNTS]


def _take(cpu: _Instructions) -> None:
    """Run every chunk that can be claimed, this member's first.

    The dispatch cannot end while a chunk is claimed, so it is read only after the claim.
    """
    with native.function(_TAKE, 1) as (number,):
        pool, group, held = Words(_global(_MEMORY)[0]), Words.on_stack(8), Words.on_stack(1)
        for index in range(8):
            group[index] = 0
        with loop(0, (threads := pool[Shared.THREADS]).to(INDEX)) as turn:
            owner = (as_word(number) + as_index(turn).to(INT64)) % threads
            member = _member(pool, owner)

            def claims() -> Expr:
                held[0] = 0
                with when(member[Member.UNCLAIMED] > 0):
                    held[0] = member.add(Member.UNCLAIMED, -1)
                return held[0] > 0

            with as_long_as(claims):
                cpu(cpu.set_float_mode, (pool + Shared.FLOAT_MODE).address)
                _run_chunk(pool, group, (owner + 1) * pool[Shared.CHUNKS] - held[0])
                pool.add(Shared.FINISHED, 1)
        _return()


def _run_chunk(pool: Words, group: Words, chunk: Expr) -> None:
    total, chunks = pool[Shared.WORKGROUPS], pool[Shared.TAKERS] * pool[Shared.CHUNKS]
    across, down, _ = _counts(Words(pool[Shared.STATE]))
    start, stop = ((each * total // chunks).to(INDEX) for each in (chunk, chunk + 1))
    with loop(start, stop) as index:
        flat = as_index(index).to(INT64)
        group[0], group[1] = flat % across | (flat // across % down << 32), flat // across // down
        arguments = map(as_pointer, (pool[Shared.ENVIRONMENT], pool[Shared.STATE], group.address))
        status = Expr(native.call(as_pointer(pool[Shared.KERNEL]), list(arguments)), INT32)
        with when(~status.equals(0)):
            pool[Shared.STATUS] = status.to(INT64)


def _share(cpu: _Instructions) -> None:
    """What each workgroup of an export calls, with the export's own code."""
    with native.function(_SHARE, 4) as (environment, state, group, kernel):
        pool, own, status = Words(_global(_MEMORY)[0]), Words(as_word(group)), Words.on_stack(2)
        across, down, deep = _counts(Words(as_word(state)))
        total, status[0] = across * down * deep, 0

        def alone() -> None:
            status[0] = Expr(native.call(kernel, [environment, state, group]), INT32).to(INT64)

        def together() -> None:
            with when((own[0] | own.field(8, np.dtype(np.uint16))).equals(0)):
                given = {
                    Shared.KERNEL: kernel,
                    Shared.ENVIRONMENT: environment,
                    Shared.STATE: state,
                }
                for place, pointer in given.items():
                    pool[place] = as_word(pointer)
                _lead(cpu, pool, total, status + 1)
                status[0] = pool[Shared.STATUS]

        branch(total.equals(1), alone, together)
        _return(status[0])


def _lead(cpu: _Instructions, pool: Words, total: Expr, since: Words) -> None:
    takers = total.minimum(pool[Shared.THREADS])
    chunks = ((total + takers - 1) // takers).minimum(_MOST_CHUNKS)
    pool[Shared.WORKGROUPS], pool[Shared.TAKERS], pool[Shared.CHUNKS] = total, takers, chunks
    cpu(cpu.get_float_mode, (pool + Shared.FLOAT_MODE).address)
    pool[Shared.FINISHED] = pool[Shared.STATUS] = 0
    with loop(0, takers.to(INDEX)) as number:
        member = _member(pool, as_index(number).to(INT64))
        member[Member.UNCLAIMED] = chunks
        with when(member[Member.ASLEEP] > 0):
            member[Member.ASLEEP] = 0
            _call_c(pool[Shared.RELEASE], member[Member.LOCK])
    native.call(_TAKE, [as_pointer(word(0))])
    since[0] = cpu(cpu.clock)
    with as_long_as(lambda: pool[Shared.FINISHED] < takers * chunks):
        cpu(cpu.pause)
        with when(cpu(cpu.clock) - since[0] > _ticks(cpu, _PATIENCE)):
            _yield(pool)  # A worker may be waiting for this core.
            since[0] = cpu(cpu.clock)


def _serve(cpu: _Instructions) -> None:
    """A worker's life. Work that comes just as it falls asleep is left to the others."""
    with native.function(_SERVE, 0, CConv=ir.Attribute.parse(f"#llvm.cconv<{cpu.entry}>")):
        pool, worked, rested, rests = Words(_global(_MEMORY)[0]), *map(Words.on_stack, [1] * 3)
        member = _member(pool, number := pool.add(Shared.STARTED, 1) + 1)
        worked[0] = rested[0] = cpu(cpu.clock)
        rests[0], patience, slice = 0, _ticks(cpu, _PATIENCE), _ticks(cpu, _SLICE)

        def work() -> None:
            native.call(_TAKE, [as_pointer(number)])
            worked[0], rests[0] = cpu(cpu.clock), 0

        def sleep() -> None:
            member[Member.ASLEEP], rests[0] = 1, 0
            _call_c(pool[Shared.ACQUIRE], member[Member.LOCK], 1)

        def pause() -> None:
            cpu(cpu.pause)

        with as_long_as(lambda: pool[Shared.STOP].equals(0)):
            branch(member[Member.UNCLAIMED] > 0, work, pause)
            now = cpu(cpu.clock)
            with when((now - worked[0] > patience) | (now - rested[0] > slice)):
                rests[0] += 1
                branch(rests[0] > _WAKEFUL // _PATIENCE, sleep, lambda: _yield(pool))
                worked[0] = rested[0] = cpu(cpu.clock)
        _return()
