"""Calling a part on the CPU."""

from collections.abc import Sequence

import iree.runtime as rt
import numpy as np

from layerfold.runtime.bindings import Binding
from layerfold.runtime.devices import OpenDevice
from layerfold.runtime.module import LoadedModule
from layerfold.runtime.plan import Part
from layerfold.support.debugging import Observer
from layerfold.support.signature import Array, TensorSpec


class CpuPart:
    def __init__(
        self, part: Part, tensors: Sequence[TensorSpec], device: OpenDevice, observe: Observer
    ) -> None:
        self._module = LoadedModule(part, device, observe)
        self._sources = [
            Binding(device.hal, tensors[index], is_input=True) for index in part.inputs
        ]
        self._sinks = [
            Binding(device.hal, tensors[index], is_input=False) for index in part.outputs
        ]
        self._spares = _arguments([(binding, None) for binding in self._sources + self._sinks])
        self._has_large_output = any(sink.is_large for sink in self._sinks)
        self._has_large_input = any(source.is_large for source in self._sources)
        self._given, self._taken = (
            [p.spare for p in side] for side in (self._sources, self._sinks)
        )

    def run(self, arrays: list[Array], out: list[Array] | None = None) -> list[Array]:
        if out is not None:
            return self._run_into(arrays, out)
        if self._has_large_output or (
            self._has_large_input and any(map(Binding.can_share, self._sources, arrays))
        ):
            return self._run_into(arrays, [sink.allocate() for sink in self._sinks])
        # For a small model, anything more would be much of the call's time.
        for index, spare in enumerate(self._given):
            spare[...] = arrays[index]
        self._module.call(self._spares)
        return list(map(np.ndarray.copy, self._taken))

    def _run_into(self, arrays: list[Array], results: list[Array]) -> list[Array]:
        sinks = [
            (p, y if p.can_share(y) else None) for p, y in zip(self._sinks, results, strict=True)
        ]
        written = [y for _, y in sinks if y is not None]
        sources: list[tuple[Binding, Array | None]] = []
        for binding, x in zip(self._sources, arrays, strict=True):
            # An input that is also an output would be overwritten while it is still being read.
            if binding.can_share(x) and not any(np.may_share_memory(x, y) for y in written):
                sources.append((binding, x))
            else:
                binding.spare[...] = x
                sources.append((binding, None))
        self._module.call(_arguments(sources + sinks))
        for (binding, shared), result in zip(sinks, results, strict=True):
            if shared is None:
                result[...] = binding.spare
        return results

    def reset(self) -> None:
        self._module.reset()


def _arguments(bound: Sequence[tuple[Binding, Array | None]]) -> rt.VmVariantList:
    """For each, the caller's own array or else the spare. An empty tensor has no argument."""
    arguments = rt.VmVariantList(len(bound))
    for binding, array in bound:
        if binding.spare.size:
            arguments.push_ref(binding.spare_handle if array is None else binding.handle(array))
    return arguments
