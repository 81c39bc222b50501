"""What IREE's code for a GPU needs of a device, and the check of the limits that IREE omits."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from itertools import takewhile

import numpy as np
from iree.compiler import ir

from layerfold.errors import CompileError
from layerfold.lowering.backend import Declined
from layerfold.lowering.emit.builder import host_operations
from layerfold.lowering.gpu.shaders import MOST_WORKGROUPS
from layerfold.lowering.gpu.support import too_large
from layerfold.lowering.iree.failures import named_in
from layerfold.targets import Gpu

# Every device allows an allocation of this many bytes.
_LARGEST_ALLOCATION = 1 << 30
# A SPIR-V module begins with this word, and its capabilities follow a header of five.
_MAGIC, _HEADER_WORDS, _OP_CAPABILITY = 0x07230203, 5, 2 << 16 | 17


class Capability(IntEnum):
    """SPIR-V's number for each, under the name of the Vulkan feature that it needs."""

    shaderFloat16 = 9
    shaderInt64 = 11
    shaderInt16 = 22
    shaderInt8 = 39
    storageBuffer16BitAccess = 4433
    storageBuffer8BitAccess = 4448
    shaderIntegerDotProduct = 6019


def requirements(module: ir.Module, gpu: Gpu, layers: Collection[str]) -> Gpu:
    """`gpu` with only the features and the buffer size that a module at the phase `hal` needs."""
    reasons, largest, used = dict[str, str](), 0, set[int]()
    for operation in host_operations(module.operation):
        reason, operands = None, list(operation.operands)
        if operation.name == "hal.executable":
            for binary in operation.regions[0].blocks[0].operations:
                used.update(_capabilities(binary.attributes.get("data")))
        elif operation.name == "hal.command_buffer.dispatch":
            *_, lengths = operation.attributes["operandSegmentSizes"]
            largest = max(largest, size := _greatest(operands[len(operands) - lengths :]))
            if size > gpu.limits.buffer_bytes:
                reason = too_large(size, gpu.limits.buffer_bytes)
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
    features = tuple(sorted(each.name for each in Capability if each in used))
    if missing := [name for name in features if name not in gpu.features]:
        raise CompileError(f"IREE's code needs {', '.join(missing)}, which {gpu.name} lacks")
    limits = gpu.limits._replace(buffer_bytes=largest, workgroups=MOST_WORKGROUPS)
    return replace(gpu, features=features, limits=limits)


def _capabilities(executable: ir.Attribute | None) -> Iterator[int]:
    """Of each SPIR-V module among an executable's bytes, where they lie aligned."""
    content = b"" if executable is None else np.asarray(executable).tobytes()
    words = np.frombuffer(content, np.uint32, len(content) // 4)
    for start in np.flatnonzero(words == _MAGIC) + _HEADER_WORDS:
        pairs = zip(words[start::2], words[start + 1 :: 2], strict=False)
        yield from (int(x) for _, x in takewhile(lambda pair: pair[0] == _OP_CAPABILITY, pairs))


def _greatest(values: Iterable[ir.Value]) -> int:
    makers = (x.owner.operation for x in values if isinstance(x, ir.OpResult))
    known = (each.attributes["value"].value for each in makers if each.name == "arith.constant")
    return int(max(known, default=0))
