"""Handing arrays to IREE."""

import iree.runtime as rt
import numpy as np

from layerfold.support.memory import WORTH_SHARING, aligned, is_shareable
from layerfold.support.signature import Array, TensorSpec

_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE)
_USAGE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
ELEMENTS = {
    "float32": rt.HalElementType.FLOAT_32,
    "float16": rt.HalElementType.FLOAT_16,
    "bfloat16": rt.HalElementType.BFLOAT_16,
    "bool": rt.HalElementType.BOOL_8,
    "int64": rt.HalElementType.INT_64,
    "int16": rt.HalElementType.INT_16,
    "int32": rt.HalElementType.INT_32,
    "int8": rt.HalElementType.INT_8,
    "uint8": rt.HalElementType.UINT_8,
}

# To ask a dtype for its name takes microseconds.
_ELEMENTS_BY_TYPE = {np.dtype(name).type: element for name, element in ELEMENTS.items()}


class Binding:
    """An input or an output. IREE works on the caller's memory if it can, and else on `spare`."""

    def __init__(self, device: rt.HalDevice, spec: TensorSpec, is_input: bool) -> None:
        self._allocator, self._spec, self._is_input = device.allocator, spec, is_input
        self.spare = aligned(spec.shape, spec.dtype)
        self.spare_handle = self.handle(self.spare) if spec.size else None
        self.is_large = self.spare.nbytes >= WORTH_SHARING

    def allocate(self) -> Array:
        return (aligned if self.is_large else np.empty)(self._spec.shape, self._spec.dtype)

    def can_share(self, array: Array) -> bool:
        return self.is_large and is_shareable(array)

    def handle(self, array: Array) -> rt.HalBuffer | rt.HalBufferView:
        """IREE's name for the memory of `array`, which the caller must keep alive."""
        buffer = imported(self._allocator, array)
        return viewed(buffer, array) if self._is_input else buffer


def imported(allocator: rt.HalAllocator, array: Array) -> rt.HalBuffer:
    return allocator.import_host_allocation(array.reshape(-1).view(np.uint8), _MEMORY, _USAGE)


def viewed(buffer: rt.HalBuffer, like: Array) -> rt.HalBufferView:
    return rt.HalBufferView(buffer, like.shape, _ELEMENTS_BY_TYPE[like.dtype.type])
