"""This machine's Vulkan devices, and what each can do."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from layerfold.errors import TargetError, printable, unknown
from layerfold.targets.vulkan_api import (
    DeviceType,
    PhysicalDevice,
    SubgroupFeature,
    physical_devices,
)

_BEST_FIRST = "discrete", "integrated", "virtual", "other", "cpu"
# IREE enables each of these that a device has.
_FEATURES = (
    "shaderFloat16",
    "shaderInt16",
    "shaderInt64",
    "shaderInt8",
    "shaderIntegerDotProduct",
    "storageBuffer16BitAccess",
    "storageBuffer8BitAccess",
)
_REDUCING = SubgroupFeature.ARITHMETIC | SubgroupFeature.SHUFFLE


class Limits(NamedTuple):
    """Of one dispatch. The defaults are the least that Vulkan allows a device."""

    invocations: int = 128
    shared_bytes: int = 16 << 10
    workgroups: int = 65535
    buffer_bytes: int = 128 << 20
    storage_buffers: int = 4


@dataclass(frozen=True)
class Device:
    """`subgroup_size` is 0 if code cannot count on one, or on operations across a subgroup."""

    index: int
    name: str
    kind: str
    vendor: int
    subgroup_size: int
    features: tuple[str, ...]
    limits: Limits
    path: str = ""
    """By which IREE's tools know it."""

    @property
    def is_software(self) -> bool:
        """Whether it runs shaders on the CPU, far more slowly than that runs our kernels."""
        return self.kind == "cpu"

    def __str__(self) -> str:
        return f"vulkan:{self.index} ({printable(self.name)})"


@cache
def devices() -> tuple[Device, ...]:
    """Those that IREE can use, the best first. If there is none, the error says why."""
    import iree.runtime as rt

    try:
        driver = rt.get_driver("vulkan")
        listed = driver.query_available_devices()
    except (RuntimeError, ValueError) as error:
        cause = printable(str(error).partition("; ")[2].partition("\n")[0][:120])
        raise TargetError(f"this machine has no Vulkan driver ({cause})") from None
    physical, found = physical_devices(), []
    for each in listed:
        report, index = driver.dump_device_info(each["device_id"]), each["device_id"] - 1
        if "feature_tier[vulkan-1.3]: supported" in report:
            found.append(_device(index, each["path"], physical[index]))
    if not found:
        raise TargetError("this machine has no device with Vulkan 1.3, which IREE needs")
    return tuple(sorted(found, key=lambda device: _BEST_FIRST.index(device.kind)))


def device(choice: int | str) -> Device:
    """By its number, or by a part of its name."""
    text = str(choice).removeprefix("vulkan:").lower()
    for each in devices():
        if text == str(each.index) if text.isdecimal() else text in each.name.lower():
            return each
    raise TargetError(unknown("Vulkan device", choice, map(str, devices())))


def _device(index: int, path: str, physical: PhysicalDevice) -> Device:
    properties, limits, subgroups = (
        physical.properties,
        physical.properties.limits,
        physical.subgroups,
    )
    sizes = physical.size_control.minSubgroupSize, physical.size_control.maxSubgroupSize
    is_steady = set(sizes) == {subgroups.subgroupSize}
    can_reduce = _REDUCING in SubgroupFeature(subgroups.supportedOperations)
    return Device(
        index=index,
        path=path,
        name=properties.deviceName.decode(errors="replace"),
        kind=DeviceType(properties.deviceType).name.lower(),
        vendor=properties.vendorID,
        subgroup_size=subgroups.subgroupSize if is_steady and can_reduce else 0,
        features=tuple(name for name in _FEATURES if physical.has(name)),
        limits=Limits(
            invocations=limits.maxComputeWorkGroupInvocations,
            shared_bytes=limits.maxComputeSharedMemorySize,
            workgroups=min(limits.maxComputeWorkGroupCount),
            buffer_bytes=limits.maxStorageBufferRange,
            storage_buffers=limits.maxPerStageDescriptorStorageBuffers,
        ),
    )
