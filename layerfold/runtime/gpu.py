"""Calling parts on a GPU. Each tensor that passes into or out of one has a buffer there."""

from collections.abc import Sequence

import iree.runtime as rt
import numpy as np

from layerfold.errors import LayerfoldError
from layerfold.runtime.bindings import ELEMENTS
from layerfold.runtime.devices import OpenDevice
from layerfold.runtime.module import LoadedModule
from layerfold.runtime.plan import Part
from layerfold.support.debugging import Observer
from layerfold.support.integers import round_up
from layerfold.support.signature import Array, TensorSpec

_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE)
_USAGE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)


def shared_memory(device: rt.HalDevice, size: int) -> tuple[rt.HalBuffer, Array]:
    """At least so many bytes that both a GPU and the host address, so that no copy is submitted."""
    size = round_up(max(size, 1), 4)  # A shader reads and writes whole words.
    try:
        buffer = device.allocator.allocate_buffer(_MEMORY, _USAGE, size)
    except RuntimeError as error:
        raise LayerfoldError(f"the device has no room for {size:,} bytes: {error}") from None
    return buffer, buffer.map().asarray((size,), np.dtype(np.uint8))


class Resident:
    """A tensor on a device."""

    def __init__(self, device: rt.HalDevice, spec: TensorSpec) -> None:
        self.buffer, memory = shared_memory(device, size := spec.size * spec.dtype.itemsize)
        self.array = memory[:size].view(spec.dtype).reshape(spec.shape)
        self.view = rt.HalBufferView(self.buffer, spec.shape, ELEMENTS[spec.dtype.name])


class GpuPart:
    """It reads and writes `inputs` and `outputs`, which other parts on its device may share."""

    def __init__(
        self,
        part: Part,
        inputs: Sequence[Resident],
        outputs: Sequence[Resident],
        device: OpenDevice,
        observe: Observer,
    ) -> None:
        self._arguments = rt.VmVariantList(len(inputs) + len(outputs))
        self._module = LoadedModule(part, device, observe)
        for handle in *(x.view for x in inputs), *(y.buffer for y in outputs):
            self._arguments.push_ref(handle)

    def run(self) -> None:
        self._module.call(self._arguments)

    def reset(self) -> None:
        self._module.reset()
