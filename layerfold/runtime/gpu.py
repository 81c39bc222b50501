"""Calling parts on a GPU. Each tensor that passes into or out of one has a buffer there."""

from collections.abc import Sequence
from functools import cached_property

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

_ON_DEVICE = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
_ON_HOST = (
    int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE),
    int(rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING),
)


class Resident:
    """A tensor on a device. That memory cannot be mapped, so it is copied through the host's."""

    def __init__(self, device: rt.HalDevice, spec: TensorSpec) -> None:
        self._device, self._spec, self._bytes = device, spec, spec.size * spec.dtype.itemsize
        self._done, self._copies = device.create_semaphore(0), 0
        self.buffer = self._allocated(*_ON_DEVICE)
        self.view = rt.HalBufferView(self.buffer, spec.shape, ELEMENTS[spec.dtype.name])

    def _allocated(self, memory: int, usage: int) -> rt.HalBuffer:
        try:  # A shader may write whole words.
            return self._device.allocator.allocate_buffer(memory, usage, round_up(self._bytes, 4))
        except RuntimeError as error:
            raise LayerfoldError(f"the device has no room for {self._spec}: {error}") from None

    @cached_property
    def _staging(self) -> tuple[rt.HalBuffer, Array]:
        buffer = self._allocated(*_ON_HOST)
        raw = buffer.map().asarray((self._bytes,), np.dtype(np.uint8))
        return buffer, raw.view(self._spec.dtype).reshape(self._spec.shape)

    def write(self, array: Array) -> None:
        buffer, mapped = self._staging
        mapped[...] = array
        self._copy(buffer, self.buffer)

    def read(self) -> Array:
        buffer, mapped = self._staging
        self._copy(self.buffer, buffer)
        return mapped.copy()

    def _copy(self, source: rt.HalBuffer, target: rt.HalBuffer) -> None:
        self._copies += 1
        try:
            self._device.queue_copy(source, target, [], [(self._done, self._copies)])
            self._done.wait(self._copies)
        except RuntimeError as error:
            raise LayerfoldError(f"the device failed: {error}") from None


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
