"""What IREE's code for a GPU needs of a device, and the check of the limits that IREE omits."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from iree.compiler import ir

from layerfold.errors import CompileError
from layerfold.lowering.backend import Declined
from layerfold.lowering.emit.builder import host_operations
from layerfold.lowering.emit.expressions import INDEX, Expr
from layerfold.lowering.gpu.shader import MOST_WORKGROUPS
from layerfold.lowering.gpu.spirv import Needs, binaries
from layerfold.lowering.gpu.support import too_large
from layerfold.lowering.gpu.words import WORD
from layerfold.lowering.iree.failures import named_in
from layerfold.targets import Gpu
from layerfold.targets.vulkan import Limits

# Every device allows an allocation of this many bytes.
_LARGEST_ALLOCATION = 1 << 30
# IREE names a dispatch of its own making after its function, with this in between.
_ITS_OWN = "_dispatch_"


def requirements(module: ir.Module, gpu: Gpu, layers: Collection[str], shared_bytes: int) -> Gpu:
    """`gpu` with only what a module at the phase `hal` needs, whose shaders share so many bytes."""
    reasons, largest, most, needs = dict[str, str](), 0, 0, Needs()
    for binary in binaries(module):
        needs.add(binary)
    for operation in host_operations(module.operation):
        reason, operands = None, list(operation.operands)
        if operation.name == "hal.executable" and _ITS_OWN in str(operation.attributes["sym_name"]):
            needs.has_subgroups, shared_bytes = True, gpu.limits.shared_bytes
        elif operation.name == "hal.command_buffer.dispatch":
            *_, count = operation.attributes["operandSegmentSizes"]
            size = _greatest(operands[len(operands) - count :], gpu.limits.buffer_bytes)
            largest, most = max(largest, size), max(most, count)
            if size > gpu.limits.buffer_bytes:
                reason = too_large(size, gpu.limits.buffer_bytes)
            elif count > gpu.limits.storage_buffers:
                reason = f"it binds {count} buffers, and the limit is {gpu.limits.storage_buffers}"
            elif _greatest(operands[3:6]) > MOST_WORKGROUPS:
                reason = f"it needs over {MOST_WORKGROUPS:,} workgroups in a row"
        elif operation.name in ("hal.allocator.allocate", "hal.device.queue.alloca"):
            size = _greatest(operands[-1:])
            reason = too_large(size, _LARGEST_ALLOCATION) if size > _LARGEST_ALLOCATION else None
        if reason:  # Lowered text is one layer, unnamed.
            culprits = named_in(str(operation.location), layers) or list(layers) or [""]
            reasons |= dict.fromkeys(culprits, reason)
    if reasons:
        raise Declined(reasons)
    if missing := sorted(needs.features.difference(gpu.features)):
        raise CompileError(f"IREE's code needs {', '.join(missing)}, which {gpu.name} lacks")
    limits = Limits(
        invocations=needs.invocations,
        shared_bytes=shared_bytes,
        workgroups=MOST_WORKGROUPS,
        buffer_bytes=largest,
        storage_buffers=most,
    )
    subgroup_size = gpu.subgroup_size * needs.has_subgroups
    features = tuple(sorted(needs.features))
    return replace(gpu, subgroup_size=subgroup_size, features=features, limits=limits)


def _greatest(values: Iterable[ir.Value], if_open: int = 0) -> int:
    def number(x: ir.Value) -> int:
        is_fixed = isinstance(x, ir.OpResult) and x.owner.operation.name == "arith.constant"
        return int(x.owner.attributes["value"].value) if is_fixed else if_open

    return max(map(number, values), default=0)


def bind_whole_words(module: ir.Module) -> None:
    """A shader reads the whole of a tensor's last word, and Vulkan binds no empty range."""
    with module.context, ir.Location.unknown():
        for operation in list(host_operations(module.operation)):
            if operation.name in ("hal.command_buffer.dispatch", "io_parameters.load"):
                *_, count = operation.attributes["operandSegmentSizes"]
            elif operation.name == "hal.device.queue.execute.indirect":
                count = (len(operation.operands) - 5) // 3
            else:
                continue
            for place in range(len(operation.operands) - count, len(operation.operands)):
                with ir.InsertionPoint(operation):
                    words = (Expr(operation.operands[place], INDEX).maximum(1) + (WORD - 1)) // WORD
                    operation.operands[place] = (words * WORD).mlir
