"""This machine's Vulkan devices, and what each can do."""

import ctypes
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from layerfold.errors import TargetError, printable, unknown

# IREE reports these by name. It enables shaderInt16 and shaderInt64 too, but does not say so.
_REPORTED = (
    "shaderFloat16",
    "shaderInt8",
    "shaderIntegerDotProduct",
    "storageBuffer16BitAccess",
    "storageBuffer8BitAccess",
)
# Places in VkPhysicalDeviceFeatures and in VkPhysicalDeviceProperties, counted in 32-bit words.
_FEATURE_WORDS = {"shaderInt16": 41, "shaderInt64": 40}
_VENDOR, _KIND, _LIMITS = 2, 4, 74
_LIMIT_WORDS = {"buffer_bytes": 7, "shared_bytes": 54, "workgroups": 55, "invocations": 58}
# VkPhysicalDeviceType, the best first.
_KINDS = {2: "discrete", 1: "integrated", 3: "virtual", 0: "other", 4: "cpu"}
_ARITHMETIC_AND_SHUFFLE = 0x14


class Limits(NamedTuple):
    """Of one dispatch. The defaults are the least that Vulkan allows a device."""

    invocations: int = 128
    shared_bytes: int = 16 << 10
    workgroups: int = 65535
    buffer_bytes: int = 128 << 20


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
    words, found = list(_structures()), []
    for each in listed:
        report, index = driver.dump_device_info(each["device_id"]), each["device_id"] - 1
        if "feature_tier[vulkan-1.3]: supported" in report:
            found.append(_device(index, report, *words[index]))
    if not found:
        raise TargetError("this machine has no device with Vulkan 1.3, which IREE needs")
    return tuple(sorted(found, key=lambda device: list(_KINDS.values()).index(device.kind)))


def device(choice: int | str) -> Device:
    """By its number, or by a part of its name."""
    text = str(choice).removeprefix("vulkan:").lower()
    for each in devices():
        if text == str(each.index) if text.isdecimal() else text in each.name.lower():
            return each
    raise TargetError(unknown("Vulkan device", choice, map(str, devices())))


def _device(index: int, report: str, features: list[int], properties: list[int]) -> Device:
    said = dict(
        re.findall(r"(\w+)=(\w+)", "".join(re.findall(r"(?m)^(?:features|subgroup):.*\n", report)))
    )
    present = [name for name in _REPORTED if said[name] == "yes"]
    present += [name for name, word in _FEATURE_WORDS.items() if features[word]]
    is_steady = said["minSubgroupSize"] == said["maxSubgroupSize"] == said["size"]
    can_reduce = int(said["operations"], 16) & _ARITHMETIC_AND_SHUFFLE == _ARITHMETIC_AND_SHUFFLE
    limits = {name: properties[_LIMITS + word] for name, word in _LIMIT_WORDS.items()}
    return Device(
        index,
        report.partition("\n")[0].removeprefix("name: "),
        _KINDS[properties[_KIND]],
        properties[_VENDOR],
        int(said["size"]) if is_steady and can_reduce else 0,
        tuple(sorted(present)),
        Limits(**limits),
    )


def _structures() -> Iterator[tuple[list[int], list[int]]]:
    """The features and the properties of each physical device, from Vulkan's own loader."""
    loader, instance, count = ctypes.CDLL("libvulkan.so.1"), ctypes.c_void_p(), ctypes.c_uint32(64)
    request = (ctypes.c_uint64 * 8)(1)  # A VkInstanceCreateInfo that has only its type.
    if status := loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        raise TargetError(f"this machine's Vulkan driver does not start (status {status})")
    try:
        handles = (ctypes.c_void_p * count.value)()
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
        for handle in map(ctypes.c_void_p, handles[: count.value]):
            features, properties = (ctypes.c_uint32 * 64)(), (ctypes.c_uint32 * 256)()
            loader.vkGetPhysicalDeviceFeatures(handle, features)
            loader.vkGetPhysicalDeviceProperties(handle, properties)
            yield list(features), list(properties)
    finally:
        loader.vkDestroyInstance(instance, None)
