"""Running the parts of a plan in turn. A tensor crosses to a memory only when it is read there."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from layerfold.runtime import devices
from layerfold.runtime.cpu import CpuPart
from layerfold.runtime.devices import OpenDevice
from layerfold.runtime.gpu import GpuPart, Resident
from layerfold.runtime.module import cpu_for
from layerfold.runtime.plan import Plan
from layerfold.support.debugging import Observer
from layerfold.support.signature import Array
from layerfold.targets.vulkan import Device


class PartSequence:
    """`gpus` has the device of each part, or None for the CPU."""

    def __init__(
        self, plan: Plan, gpus: Sequence[Device | None], threads: int, observe: Observer
    ) -> None:
        self._plan, self._gpus, self._steps = plan, gpus, list[CpuPart | GpuPart]()
        self._residents: dict[tuple[Device, int], Resident] = {}
        self._makers: dict[int, Device] = {}
        opened = cache(devices.gpu)
        for part, gpu in zip(plan.parts, gpus, strict=True):
            if gpu is None:
                device = cpu_for(part, threads)
                self._steps.append(CpuPart(part, plan.tensors, device, observe))
                continue
            device = opened(gpu.index)
            sides = [self._place(side, gpu, device) for side in (part.inputs, part.outputs)]
            self._steps.append(GpuPart(part, sides[0], sides[1], device, observe))
            self._makers |= dict.fromkeys(part.outputs, gpu)
        self._kept = {each.tensor: each.initial for each in plan.carried}
        used = [opened(gpu.index) for gpu in gpus if gpu]
        devices.free_before(self, used, self._steps, self._residents)

    def _place(self, indices: Sequence[int], gpu: Device, device: OpenDevice) -> list[Resident]:
        present = [index for index in indices if self._plan.tensors[index].size]
        for index in present:
            if (gpu, index) not in self._residents:
                self._residents[gpu, index] = Resident(device.hal, self._plan.tensors[index])
        return [self._residents[gpu, index] for index in present]

    def run(self, arrays: list[Array], out: list[Array] | None = None) -> list[Array]:
        plan, uploaded = self._plan, set[tuple[Device, int]]()
        known = self._kept | dict(zip(plan.sources, arrays, strict=True))

        def on_host(index: int) -> Array:
            if not (spec := plan.tensors[index]).size:
                return np.empty(spec.shape, spec.dtype)
            if index not in known:
                known[index] = self._residents[self._makers[index], index].array.copy()
            return known[index]

        for part, gpu, step in zip(plan.parts, self._gpus, self._steps, strict=True):
            if isinstance(step, CpuPart):
                known |= zip(part.outputs, step.run(list(map(on_host, part.inputs))), strict=True)
            elif gpu:
                for index in part.inputs:
                    is_there = self._makers.get(index) == gpu or (gpu, index) in uploaded
                    if plan.tensors[index].size and not is_there:
                        self._residents[gpu, index].array[...] = on_host(index)
                        uploaded.add((gpu, index))
                step.run()
        # One array may be an input, state and several outputs.
        results = [np.array(on_host(index), plan.tensors[index].dtype) for index in plan.sinks]
        self._kept = {each.tensor: np.array(on_host(each.update)) for each in plan.carried}
        for given, result in zip(out or (), results, strict=False):
            given[...] = result
        return results if out is None else out

    def reset(self) -> None:
        self._kept = {each.tensor: each.initial for each in self._plan.carried}
        for step in self._steps:
            step.reset()
