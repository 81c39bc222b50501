"""Running many small commands as one dispatch.

IREE's runtime takes about 0.15 microseconds over each kernel or copy, which is most of a call to a
small model. Once IREE has planned the memory, a run of them becomes one function that
calls the kernels at those offsets. The module keeps the commands apart in a twin, for profiles.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from iree.compiler import ir

from layerfold.dialect.types import INT32
from layerfold.lowering.emit import native
from layerfold.lowering.emit.builder import (
    attribute,
    children,
    create,
    host_operations,
    index_attribute,
    inside,
    segments,
)
from layerfold.lowering.emit.expressions import as_index, element_type
from layerfold.lowering.emit.native import Words, as_pointer, as_word, word
from layerfold.lowering.iree.linking import STUBS, pipeline_layout
from layerfold.support.probing import UNBATCHED

_FEWEST_COMMANDS, _MOST_COMMANDS, _MOST_BINDINGS, _MOST_COPIED = 3, 256, 32, 4096
_READ, _WRITE = 1, 2
_STAGING = "!stream.resource<staging>"


@dataclass(frozen=True, kw_only=True)
class _Operand:
    resource: ir.Value
    size: ir.Value
    offset: int
    access: int


@dataclass(frozen=True, kw_only=True)
class _Command:
    """A call of the stub `kernel`, or a copy of so many `bytes`."""

    operation: ir.Operation
    operands: Sequence[_Operand]
    kernel: str = ""
    bytes: int = 0


def batch_commands(module: ir.Module) -> None:
    """Of a module at `native.PHASE`, whose kernels have one workgroup each."""
    symbols = ir.SymbolTable(module.operation)
    if STUBS not in symbols:
        return
    main, variant = symbols["main"].operation, children(symbols[STUBS].operation)[0]
    with module.context, ir.Location.unknown():
        with ir.InsertionPoint(module.body):
            main.clone().attributes["sym_name"] = attribute(UNBATCHED)
        for group in [x for x in host_operations(main) if x.name == "stream.cmd.concurrent"]:
            for each in children(group)[:-1]:
                each.move_before(group)
            group.erase()
        for body in [x for x in host_operations(main) if x.name == "stream.cmd.execute"]:
            for run in list(_runs(body)):
                _batch(run, variant, body)
        native.convert(children(variant)[-2])


def _number(x: ir.Value) -> int | None:
    maker = x.owner.operation if isinstance(x, ir.OpResult) else None
    return (
        int(maker.attributes["value"].value) if maker and maker.name == "arith.constant" else None
    )


def _command(operation: ir.Operation) -> _Command | None:
    """If all that it takes is known now."""
    given, kernel, length = list(operation.operands), "", 0
    if operation.name == "stream.cmd.copy":
        columns = [given[first:6:3] for first in range(3)]
        accesses, length = [_READ, _WRITE], _number(given[6]) or 0
        if not 0 < length <= _MOST_COPIED:
            return None
    elif operation.name == "stream.cmd.dispatch":
        accesses = [each.value for each in operation.attributes["resource_accesses"]]
        (home, *_, kernel), count = operation.attributes["entry_points"][0].value, len(accesses)
        if home != STUBS or len(given) != 4 * count:
            return None
        columns = [given[first * count :][:count] for first in range(3)]
    else:
        return None
    operands = []
    for resource, size, start, access in zip(
        columns[0], columns[1], columns[2], accesses, strict=True
    ):
        # What the host is to read is staged, and no kernel may bind it.
        if (offset := _number(start)) is None or str(resource.type) == _STAGING:
            return None
        operands.append(_Operand(resource=resource, size=size, offset=offset, access=access))
    return _Command(operation=operation, operands=operands, kernel=kernel, bytes=length)


def _runs(body: ir.Operation) -> Iterator[list[_Command]]:
    for _, commands in groupby(map(_command, children(body)), bool):
        runs, bound = list[list[_Command]]([[]]), set[ir.Value]()
        for each in filter(None, commands):
            own = {x.resource for x in each.operands}
            if len(bound | own) > _MOST_BINDINGS or len(runs[-1]) == _MOST_COMMANDS:
                runs.append([])
                bound.clear()
            runs[-1].append(each)
            bound |= own
        yield from (each for each in runs if len(each) >= _FEWEST_COMMANDS)


def _batch(run: list[_Command], variant: ir.Operation, body: ir.Operation) -> None:
    *exports, code, _ = children(variant)
    name, operands = f"batch_{len(exports)}", [x for each in run for x in each.operands]
    sizes = {each.resource: each.size for each in operands}
    written = {each.resource for each in operands if each.access != _READ}
    with ir.InsertionPoint(code):
        fields = {
            "ordinal": index_attribute(len(exports)),
            "layout": pipeline_layout(len(sizes), 0),
        }
        export = create("hal.executable.export", regions=2, sym_name=name, **fields)
        with inside(export, ir.Type.parse("!hal.device")):
            create("hal.return", [as_index(1).mlir] * 3)
    with ir.InsertionPoint(code.regions[0].blocks[0]):
        _function(name, run, list(sizes).index)
    with ir.InsertionPoint(body):
        zero = as_index(0).mlir
    with ir.InsertionPoint(run[0].operation):
        accesses = (_READ | _WRITE * (each in written) for each in sizes)
        create(
            "stream.cmd.dispatch",
            [*sizes, *sizes.values(), *[zero] * len(sizes), *sizes.values()],
            entry_points=[
                ir.SymbolRefAttr.get([STUBS, variant.attributes["sym_name"].value, name])
            ],
            resource_accesses=[ir.IntegerAttr.get(element_type(INT32), x) for x in accesses],
            operandSegmentSizes=segments(0, 0, *[len(sizes)] * 4),
        )
    for each in run:
        each.operation.erase()


def _function(name: str, run: list[_Command], binding: Callable[[ir.Value], int]) -> None:
    """Such a kernel reads nothing of its dispatch's state but the bindings, and cannot fail."""
    with native.function(name, 3) as (environment, state, group):
        given = Words(Words(as_word(state))[native.BINDINGS])
        own, bindings = Words.on_stack(8), Words.on_stack(max(len(x.operands) for x in run))
        own[native.BINDINGS] = bindings.address
        for each in run:
            addresses = [given[binding(x.resource)] + x.offset for x in each.operands]
            if each.kernel:
                for index, address in enumerate(addresses):
                    bindings[index] = address
                native.call(each.kernel, [environment, as_pointer(own.address), group])
            else:
                native.copy(addresses[1], addresses[0], each.bytes)
        create("llvm.return", [word(0).to(INT32).mlir])
