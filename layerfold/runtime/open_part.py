"""Calling a part whose sizes are open, and keeping its state of open size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import iree.runtime as rt
import numpy as np

from layerfold.errors import InputError, quoted
from layerfold.runtime import devices
from layerfold.runtime.bindings import imported, viewed
from layerfold.runtime.devices import OpenDevice
from layerfold.runtime.gpu import shared_memory
from layerfold.runtime.module import LoadedModule, bytes_of
from layerfold.runtime.plan import Plan
from layerfold.support.constraints import bound_sizes, check_sizes
from layerfold.support.debugging import Observer
from layerfold.support.dimensions import names_in, substituted
from layerfold.support.memory import ALIGNMENT, aligned, is_shareable
from layerfold.support.signature import Array, Shape, TensorSpec, describe

_BYTE = np.dtype(np.uint8)
# IREE has no buffer without bytes.
_UNUSED = aligned((ALIGNMENT,), _BYTE)


Allocator = Callable[[rt.HalDevice, int], tuple[rt.HalBuffer, Array]]


def _host_memory(device: rt.HalDevice, size: int) -> tuple[rt.HalBuffer, Array]:
    return imported(device.allocator, memory := aligned((size,), _BYTE)), memory


class _Memory:
    """Bytes that IREE knows, and that double when they are too few."""

    def __init__(self, device: rt.HalDevice, allocate: Allocator) -> None:
        self._allocate = partial(allocate, device)
        self.buffer, self.bytes = self._allocate(ALIGNMENT)

    def reserve(self, size: int, kept: int = 0) -> None:
        if size > self.bytes.size:
            buffer, larger = self._allocate(max(size, 2 * self.bytes.size))
            larger[:kept] = self.bytes[:kept]
            self.buffer, self.bytes = buffer, larger

    def hold(self, array: Array) -> None:
        self.reserve(array.nbytes)
        self.bytes[: array.nbytes].view(array.dtype.newbyteorder("=")).reshape(array.shape)[...] = (
            array
        )


@dataclass
class _Kept:
    """State. If it `grows`, the module writes its update's new rows after the old ones.

    All that grow alike, as a decoder's caches do, are one of these, with `memories` by their place.
    """

    spec: TensorSpec
    update: TensorSpec
    grows: bool
    memories: dict[int, _Memory]
    shape: Shape

    def make_room(self, sizes: dict[str, int]) -> Shape | None:
        """For its update, if it grows. It gives the shape of that."""
        if not self.grows:
            return None
        shape: Shape = substituted(self.update.sizes, sizes)
        new, old = (math.prod(each) * self.spec.dtype.itemsize for each in (shape, self.shape))
        if new > next(iter(self.memories.values())).bytes.size:
            for memory in reversed(self.memories.values()):  # The first is what says that all have.
                memory.reserve(new, old)
        return shape


class OpenPart:
    """The one part of `plan`."""

    def __init__(self, plan: Plan, device: OpenDevice, observe: Observer) -> None:
        self._plan, self._device = plan, device.hal
        self._module = LoadedModule(plan.parts[0], device, observe)
        self._inputs, self._outputs = (
            [plan.tensors[index] for index in side] for side in (plan.sources, plan.sinks)
        )
        self._is_gpu = plan.parts[0].target.is_gpu
        self._memory = partial(_Memory, device.hal, shared_memory if self._is_gpu else _host_memory)
        self._spares = [self._memory() for _ in self._inputs]
        self._returned = [spec for spec in self._outputs if spec.size or spec.is_open]
        self._names = sorted(names_in([plan.tensors[each.tensor].sizes for each in plan.carried]))
        self._checked: tuple[list[Shape], dict[str, int]] | None = None
        self._kept: list[_Kept] = []
        self._memories: list[_Memory] = []
        self.reset()
        if self._is_gpu:
            devices.free_before(self, [device], self._spares, self._kept, self._memories)

    def reset(self) -> None:
        alike: dict[object, _Kept] = {}
        for place, each in enumerate(self._plan.carried):
            spec, update = self._plan.tensors[each.tensor], self._plan.tensors[each.update]
            key = (spec.sizes, update.sizes, spec.dtype) if each.grows else place
            kept = alike.setdefault(key, _Kept(spec, update, each.grows, {}, each.initial.shape))
            kept.memories[place] = self._memory()
        self._kept[:] = alike.values()
        self._memories[:] = (
            x for _, x in sorted(p for k in self._kept for p in k.memories.items())
        )
        self._module.reset()

    def _sizes(self, arrays: Sequence[Array]) -> dict[str, int]:
        shapes = [*(array.shape for array in arrays), *(each.shape for each in self._kept)]
        if not self._checked or self._checked[0] != shapes:
            sizes = bound_sizes([*self._inputs, *(each.spec for each in self._kept)], shapes)
            check_sizes(self._plan.constraints, sizes)
            # The allocator keeps a buffer for each size that it has seen.
            self._device.allocator.trim()
            self._checked = shapes, sizes
        return self._checked[1]

    def run(self, arrays: list[Array], out: list[Array] | None = None) -> list[Array]:
        sizes, arguments = self._sizes(arrays), rt.VmVariantList(len(arrays) + len(self._memories))
        for spec, array, spare in zip(self._inputs, arrays, self._spares, strict=True):
            if array.size and not self._is_gpu and is_shareable(array):
                arguments.push_ref(viewed(imported(self._device.allocator, array), array))
            elif spec.size or spec.is_open:
                spare.hold(array)
                arguments.push_ref(viewed(spare.buffer, array))
        grown = [each.make_room(sizes) for each in self._kept]
        for memory in self._memories:
            arguments.push_ref(memory.buffer)
        for name in self._names:
            arguments.push_int(sizes[name])
        specs, filled = self._returned, dict[int, Array]()
        for place in self._plan.parts[0].fills:
            array = filled[place] = aligned(
                substituted(specs[place].sizes, sizes), specs[place].dtype
            )
            arguments.push_ref(imported(self._device.allocator, array if array.size else _UNUSED))
        returned = self._module.results(arguments, (count := len(specs)) + len(self._memories))
        made = (filled[i] if i in filled else _copied(returned, i, x) for i, x in enumerate(specs))
        results = [
            next(made) if spec.size or spec.is_open else np.empty(spec.shape, spec.dtype)
            for spec in self._outputs
        ]
        for given, result, spec in zip(out or (), results, self._outputs, strict=False):
            if given.shape != result.shape:
                found = describe(result.shape, result.dtype)
                raise InputError(f"output {quoted(spec.name)} needs an array of {found} this time")
        # One state's update may be another's memory, so all are read before any is written.
        updates = {
            place: _copied(returned, count + place, each.update)
            for each in self._kept
            if not each.grows
            for place in each.memories
        }
        for place, update in updates.items():
            self._memories[place].hold(update)
        for each, shape in zip(self._kept, grown, strict=True):
            each.shape = shape or updates[min(each.memories)].shape
        for given, result in zip(out or (), results, strict=False):
            given[...] = result
        return results if out is None else out


def _copied(returned: rt.VmVariantList, index: int, spec: TensorSpec) -> Array:
    view = returned.get_as_object(index, rt.HalBufferView)
    return bytes_of(view).view(spec.dtype).reshape(view.shape).copy()
