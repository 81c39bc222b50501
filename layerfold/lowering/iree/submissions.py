"""Rewriting IREE's host program so that a call is one submission to the device, and one wait.

IREE allocates and frees on the queue, and each of those is a submission too. Intermediates get a
buffer that the module keeps instead, and results are allocated at once. On a CPU's threads, the
queue would also take large intermediates from the system anew in each call, a page at a time.

Its Vulkan driver holds back a submission whose predecessor is unfinished, and later wakes its
thread through a timeline semaphore. Two such wakings can overtake each other, so that the
semaphore's value falls, which loses the device. What is submitted to an idle queue needs no waking,
so each submission is awaited before the next.
"""

from collections.abc import Sequence

from iree.compiler import ir

from layerfold.dialect.types import INT32
from layerfold.lowering.emit.builder import create, host_operations, inside, value
from layerfold.lowering.emit.expressions import INDEX, Expr, constant, element_type, emit

PHASE = "hal"
_ALLOCATE, _FREE = "hal.device.queue.alloca", "hal.device.queue.dealloca"
# IREE's bits for memory that is local to the host and visible to the device, and for mapping it.
_ON_HOST, _MAPPED = 0x56, 0x9000000
_SPARE_BYTES = 8


def submit_once(module: ir.Module) -> None:
    """Of a module at `PHASE`."""
    with module.context, ir.Location.unknown():
        operations = list(host_operations(module.operation))
        named = {name: [x for x in operations if x.name == name] for name in (_ALLOCATE, _FREE)}
        waits = [each for each in operations if each.name == "hal.fence.await"]
        submissions = [each for each in operations if _is_submission(each)]
        freed = {each.operands[4] for each in named[_FREE]}
        for index, each in enumerate(named[_ALLOCATE]):
            with ir.InsertionPoint(each):
                is_kept = each.result in freed and each.parent.name != "util.initializer"
                buffer = _kept(module, each, index) if is_kept else _result(each)
            each.result.replace_all_uses_with(buffer)
        for each in *named[_ALLOCATE], *named[_FREE]:
            _skip(each)
        for each in waits:
            for check in [use.owner for use in each.result.uses]:
                check.erase()
            each.erase()
        for each in submissions:
            with ir.InsertionPoint.after(each):
                _wait_for(_fences(each)[-1])


def _fences(operation: ir.Operation) -> list[ir.Value]:
    return [x for x in operation.operands if str(x.type) == "!hal.fence"]


def _is_submission(operation: ir.Operation) -> bool:
    is_queued = operation.name.startswith(("hal.device.queue.", "io_parameters."))
    return is_queued and operation.name not in (_ALLOCATE, _FREE) and bool(_fences(operation))


def _wait_for(fence: ir.Value) -> None:
    forever, flags = constant(-1, INT32).mlir, 0
    status = value("hal.fence.await", [forever, fence], element_type(INT32), flags=flags)
    create("util.status.check_ok", [status], message="the device failed")


def _skip(operation: ir.Operation) -> None:
    """What waited for it waits for nothing."""
    signalled = _fences(operation)[-1]
    operation.erase()
    with ir.InsertionPoint(signalled.owner):
        signalled.replace_all_uses_with(value("util.null", [], signalled.type))
    signalled.owner.erase()


def _allocated(request: ir.Operation, size: Expr, kinds: Sequence[ir.Value]) -> ir.Value:
    """With a spare word, for a tensor at its end that is bound though it is empty."""
    device, affinity, *_ = request.operands
    allocator = value("hal.device.allocator", [device], ir.Type.parse("!hal.allocator"))
    operands = [allocator, affinity, *kinds, (size + _SPARE_BYTES).mlir]
    return value("hal.allocator.allocate", operands, request.result.type)


def _result(request: ir.Operation) -> ir.Value:
    """One that is returned can be mapped."""
    *_, memory, usage, size = request.operands
    if any(use.owner.operation.name == "hal.buffer_view.create" for use in request.result.uses):
        memory, usage = constant(_ON_HOST, INT32).mlir, (Expr(usage, INT32) | _MAPPED).mlir
    return _allocated(request, Expr(size, INDEX), [memory, usage])


def _kept(module: ir.Module, request: ir.Operation, number: int) -> ir.Value:
    """A buffer that outlasts the call, and is replaced when it is too small."""
    *_, memory, usage, size = request.operands
    types = {f"intermediates_{number}": request.result.type, f"capacity_{number}": size.type}
    with ir.InsertionPoint.at_block_begin(module.body):
        for name, type in types.items():
            fields = {"type": type, "is_mutable": ir.UnitAttr.get()}
            create("util.global", sym_name=name, sym_visibility="private", **fields)
    buffer, capacity = ({"global": ir.FlatSymbolRefAttr.get(name)} for name in types)
    needed, old = Expr(size, INDEX), value("util.global.load", [], request.result.type, **buffer)
    enough = emit("util.global.load", [], INDEX, None, **capacity)
    # IREE would move a global's loads past any stores that are within a branch.
    choice = create("scf.if", [(needed < enough).mlir], [old.type], regions=2)
    with inside(choice):
        create("scf.yield", [old])
    with inside(choice, region=1):
        create("scf.yield", [_allocated(request, needed, [memory, usage])])
    create("util.global.store", [choice.result], **buffer)
    create("util.global.store", [enough.maximum(needed + 1).mlir], **capacity)
    return choice.result
