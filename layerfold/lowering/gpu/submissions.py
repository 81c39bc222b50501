"""Keeping one submission at a time on a GPU's queue.

IREE's Vulkan driver holds back a submission whose predecessor is unfinished, and later wakes its
thread through a timeline semaphore. Two such wakings can overtake each other, so that the
semaphore's value falls, which loses the device. What is submitted to an idle queue needs no waking.
"""

from iree.compiler import ir

from layerfold.dialect.types import INT32
from layerfold.lowering.emit.builder import create, host_operations, value
from layerfold.lowering.emit.expressions import constant, element_type

PHASE = "hal"


def await_each_submission(module: ir.Module) -> None:
    """Of a module at `PHASE`."""
    with module.context, ir.Location.unknown():
        flags = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 0)
        for operation in list(host_operations(module.operation)):
            fences = [x for x in operation.operands if str(x.type) == "!hal.fence"]
            if operation.name.startswith(("hal.device.queue.", "io_parameters.")) and fences:
                with ir.InsertionPoint.after(operation):
                    forever, signalled = constant(-1, INT32).mlir, fences[-1]
                    status = value(
                        "hal.fence.await", [forever, signalled], element_type(INT32), flags=flags
                    )
                    create("util.status.check_ok", [status], message="the device failed")
