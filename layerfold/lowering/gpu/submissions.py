"""Keeping one submission at a time on a GPU's queue.

IREE's Vulkan driver holds back a submission whose predecessor is unfinished, and later wakes its
thread through a timeline semaphore. Two such wakings can overtake each other, so that the
semaphore's value falls, which loses the device. What is submitted to an idle queue needs no waking.
"""

from iree.compiler import ir

from layerfold.dialect.types import INT32
from layerfold.lowering.builder import create, new_context, value
from layerfold.lowering.expressions import constant, element_type
from layerfold.lowering.gpu.spirv import PHASE, Compiler, operations

LAST_PHASE = "hal"


def in_turn(module: ir.Module, compiler: Compiler) -> ir.Module:
    """From `PHASE` to `LAST_PHASE`, with a wait after each submission."""
    phases = f"--compile-from={PHASE}", f"--compile-to={LAST_PHASE}"
    module = ir.Module.parse(compiler(module, *phases, "--emit-mlir-bytecode"), new_context())
    with module.context, ir.Location.unknown():
        flags = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 0)
        for operation in list(operations(module.operation)):
            fences = [x for x in operation.operands if str(x.type) == "!hal.fence"]
            if operation.name.startswith("hal.device.queue.") and fences:
                with ir.InsertionPoint.after(operation):
                    forever, signalled = constant(-1, INT32).mlir, fences[-1]
                    status = value(
                        "hal.fence.await", [forever, signalled], element_type(INT32), flags=flags
                    )
                    create("util.status.check_ok", [status], message="the device failed")
    return module
