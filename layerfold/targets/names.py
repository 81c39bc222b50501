"""From what a user calls a target, or a list of them, to the targets."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from layerfold.errors import FallbackWarning, TargetError, blaming, quoted, unknown
from layerfold.targets import vulkan
from layerfold.targets.cpus import TARGETS, Target, host
from layerfold.targets.gpus import GPUS, Gpu

AnyTarget = Target | Gpu
Targets = str | AnyTarget | Sequence[str | AnyTarget]


def resolve(target: str | AnyTarget) -> AnyTarget:
    """The target for a name."""
    if isinstance(target, Target | Gpu):
        return target
    if target == "host":
        return host()
    if _is_this_machines_gpu(target):
        device = vulkan.devices()[0] if target == "vulkan" else vulkan.device(target)
        return Gpu.of(device, target)
    name = str(target).replace("immortalis-", "mali-", 1)
    cpu, android, rest = name.partition("-android")
    found = (TARGETS | GPUS).get(cpu)
    if isinstance(found, Target) and android and not rest and found.architecture == "aarch64":
        return replace(found, name=name, system="android")
    if found is None or android:
        raise TargetError(unknown("target", target, ["host", "vulkan", *TARGETS, *GPUS]))
    return found


def _is_this_machines_gpu(target: object) -> bool:
    return isinstance(target, str) and target.partition(":")[0] == "vulkan"


def preferences(targets: Targets) -> tuple[AnyTarget, ...]:
    """The targets for a name, or for several in order.

    Beside others, `vulkan` is left out if it is missing; beside a CPU, also if it is software.
    """
    names = targets.split(",") if isinstance(targets, str) else targets
    names = list(names) if isinstance(names, list | tuple) else [cast(AnyTarget, names)]
    if not names:
        raise TargetError("the list of targets is empty")
    names = [name.strip() if isinstance(name, str) else name for name in names]
    found = {name: resolve(name) for name in names if name != "vulkan"}
    if "vulkan" in names:
        try:
            gpu = Gpu.of(best := vulkan.devices()[0], "vulkan")
            has_cpu = any(not each.is_gpu for each in found.values())
            if has_cpu and (objection := gpu.objection_to(best)):
                raise TargetError(objection)
            found["vulkan"] = gpu
        except TargetError as error:
            if not found:
                raise
            warnings.warn(f"{error}; compiling without vulkan", FallbackWarning, stacklevel=3)
    return tuple(dict.fromkeys(found[name] for name in names if name in found))


def check_hint(layer: str, hint: str) -> None:
    """A hint that is not among a compilation's targets is passed over, but one misspelt is not."""
    if hint not in ("cpu", "gpu", "host") and not _is_this_machines_gpu(hint):
        with blaming(f"the hint of layer {quoted(layer)}"):
            resolve(hint)
