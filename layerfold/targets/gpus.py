"""The GPUs that layerfold compiles for, and whether a device can run their code."""

from dataclasses import dataclass
from typing import ClassVar

from layerfold.errors import TargetError
from layerfold.targets import vulkan
from layerfold.targets.vulkan import Device, Limits

_FEATURES = ("shaderFloat16", "shaderInt16", "shaderIntegerDotProduct", "storageBuffer16BitAccess")
_BYTES = ("shaderInt8", "storageBuffer8BitAccess")
# IREE tunes its tiles by the architecture's name, for these vendors.
_ARCHITECTURES = {0x13B5: "valhall4", 0x5143: "adreno"}


@dataclass(frozen=True)
class Gpu:
    """A Vulkan GPU. `features` are those that its code may use, as Vulkan spells them.

    With a `subgroup_size` of 0, its code is right on any. `device` is the one to try first.
    """

    name: str
    architecture: str
    subgroup_size: int
    features: tuple[str, ...]
    limits: Limits
    device: int | None = None

    is_gpu: ClassVar[bool] = True

    @classmethod
    def of(cls, device: Device, name: str) -> "Gpu":
        architecture = _ARCHITECTURES.get(device.vendor, "generic")
        return cls(
            name, architecture, device.subgroup_size, device.features, device.limits, device.index
        )

    def fault_on(self, device: Device) -> str | None:
        """Why this code would be wrong there. A driver checks none of this."""
        if self.subgroup_size not in (0, device.subgroup_size):
            size = device.subgroup_size or "no fixed size"
            return f"{device} has subgroups of {size}, not {self.subgroup_size}"
        if missing := [name for name in self.features if name not in device.features]:
            return f"{device} lacks {', '.join(missing)}"
        for name, needed, allowed in zip(Limits._fields, self.limits, device.limits, strict=True):
            if needed > allowed:
                return f"{device} allows {allowed:,} {name.replace('_', ' ')}, not {needed:,}"
        return None

    def objection_to(self, device: Device) -> str | None:
        """Why anything else is preferred to that device, even though it could run this code."""
        if device.is_software and not (
            self.name.startswith("vulkan:") and self.device == device.index
        ):
            return f"{device} is a software rasterizer, so it is used only if it is named"
        return None

    def require_runnable(self, choice: int | str | None = None) -> Device:
        """The best device that runs this code, or the chosen one."""
        try:
            found = vulkan.devices() if choice is None else [vulkan.device(choice)]
        except TargetError as error:
            raise TargetError(f"cannot run a model compiled for {self.name}: {error}") from None
        ranked = sorted(found, key=lambda d: (bool(self.objection_to(d)), d.index != self.device))
        for device in ranked:
            if not self.fault_on(device):
                return device
        faults = "; ".join(str(self.fault_on(device)) for device in found)
        raise TargetError(
            f"cannot run a model compiled for {self.name}: {faults}; compile it for vulkan here"
        )


def _named(architecture: str, subgroup: int, invocations: int, *names: str) -> dict[str, Gpu]:
    limits = Limits(invocations, 32 << 10, storage_buffers=16)
    # Some of Qualcomm's drivers have no 8-bit storage. Only what is left to IREE would use it.
    features = tuple(sorted((*_FEATURES, *_BYTES * (architecture != "adreno"))))
    return {name: Gpu(name, architecture, subgroup, features, limits) for name in names}


def _mali(architecture: str, invocations: int, *models: str) -> dict[str, Gpu]:
    return _named(architecture, 16, invocations, *(f"mali-{model}" for model in models))


GPUS = {
    **_mali("valhall1", 512, "g57", "g77"),
    **_mali("valhall2", 512, "g68", "g78"),
    **_mali("valhall3", 512, "g310", "g510", "g610", "g710"),
    **_mali("valhall4", 512, "g615", "g715"),
    **_mali("arm5gen", 1024, "g620", "g625", "g720", "g725", "g925", "g1"),
    **_named("adreno", 0, 1024, "adreno", *(f"adreno-{model}" for model in (730, 740, 750, 830))),
}
