"""The structures through which Vulkan's loader describes a device, under Vulkan's own names.

A driver fills a whole structure, so each has room after the last member that is read.
"""

import ctypes
import sys
from ctypes import byref, c_char, c_uint8, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Any

from layerfold.errors import TargetError

_VERSION_1_3 = 1 << 22 | 3 << 12
_LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)


class DeviceType(IntEnum):
    OTHER, INTEGRATED, DISCRETE, VIRTUAL, CPU = range(5)


class SubgroupFeature(IntFlag):
    BASIC, VOTE, ARITHMETIC, BALLOT, SHUFFLE = (1 << bit for bit in range(5))


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


def _structure(name: str, *members: tuple[str, Any]) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": members})


def _chained(name: str, number: int, *members: tuple[str, Any]) -> Any:
    """What makes a structure that begins with its type, `number`, and a link to the next."""
    kind = _structure(name, ("sType", c_uint32), ("pNext", c_void_p), *members)

    def make(following: Any = None, **values: object) -> Any:
        return kind(sType=number, pNext=following and ctypes.addressof(following), **values)

    return make


_ApplicationInfo = _chained(
    "VkApplicationInfo",
    0,
    *(("pApplicationName", c_void_p), ("applicationVersion", c_uint32)),
    *(("pEngineName", c_void_p), *_words("engineVersion apiVersion")),
)
_InstanceCreateInfo = _chained(
    "VkInstanceCreateInfo",
    1,
    *(("flags", c_uint32), ("pApplicationInfo", c_void_p)),
    *(("enabledLayerCount", c_uint32), ("ppEnabledLayerNames", c_void_p)),
    *(("enabledExtensionCount", c_uint32), ("ppEnabledExtensionNames", c_void_p)),
)
_Limits = _structure(
    "VkPhysicalDeviceLimits",
    *_words(
        """maxImageDimension1D maxImageDimension2D maxImageDimension3D maxImageDimensionCube
        maxImageArrayLayers maxTexelBufferElements maxUniformBufferRange maxStorageBufferRange
        maxPushConstantsSize maxMemoryAllocationCount maxSamplerAllocationCount"""
    ),
    *(("bufferImageGranularity", c_uint64), ("sparseAddressSpaceSize", c_uint64)),
    *_words(
        """maxBoundDescriptorSets maxPerStageDescriptorSamplers maxPerStageDescriptorUniformBuffers
        maxPerStageDescriptorStorageBuffers"""
    ),
    ("otherDescriptorsAndGraphicsStages", c_uint32 * 34),
    ("maxComputeSharedMemorySize", c_uint32),
    ("maxComputeWorkGroupCount", c_uint32 * 3),
    ("maxComputeWorkGroupInvocations", c_uint32),
    ("rest", c_uint8 * 512),
)
_Properties = _structure(
    "VkPhysicalDeviceProperties",
    *_words("apiVersion driverVersion vendorID deviceID deviceType"),
    *(("deviceName", c_char * 256), ("pipelineCacheUUID", c_uint8 * 16), ("limits", _Limits)),
)
_Properties2 = _chained("VkPhysicalDeviceProperties2", 1000059001, ("properties", _Properties))
_Subgroups = _chained(
    "VkPhysicalDeviceSubgroupProperties",
    1000094000,
    *_words("subgroupSize supportedStages supportedOperations quadOperationsInAllStages"),
)
_SizeControl = _chained(
    "VkPhysicalDeviceSubgroupSizeControlProperties",
    1000225000,
    *_words("minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredStages"),
)
_FEATURES = (
    _chained(
        "VkPhysicalDeviceShaderIntegerDotProductFeatures",
        1000280000,
        *_words("shaderIntegerDotProduct"),
    ),
    _chained(
        "VkPhysicalDeviceShaderFloat16Int8Features", 1000082000, *_words("shaderFloat16 shaderInt8")
    ),
    _chained(
        "VkPhysicalDevice8BitStorageFeatures",
        1000177000,
        *(("storageBuffer8BitAccess", c_uint32), ("rest", c_uint32 * 2)),
    ),
    _chained(
        "VkPhysicalDevice16BitStorageFeatures",
        1000083000,
        *(("storageBuffer16BitAccess", c_uint32), ("rest", c_uint32 * 3)),
    ),
    _chained(
        "VkPhysicalDeviceFeatures2",
        1000059000,
        ("graphicsAndImages", c_uint32 * 39),
        *(*_words("shaderFloat64 shaderInt64 shaderInt16"), ("rest", c_uint32 * 13)),
    ),
)


@dataclass(frozen=True, kw_only=True)
class PhysicalDevice:
    properties: Any
    subgroups: Any
    size_control: Any
    features: list[Any]

    def has(self, feature: str) -> bool:
        return any(getattr(each, feature, False) for each in self.features)


def physical_devices() -> list[PhysicalDevice]:
    """In the loader's order, which IREE's numbers follow."""
    loader, instance, count = ctypes.CDLL(_LOADER), c_void_p(), c_uint32(64)
    application = _ApplicationInfo(apiVersion=_VERSION_1_3)
    request = _InstanceCreateInfo(pApplicationInfo=ctypes.addressof(application))
    if status := loader.vkCreateInstance(byref(request), None, byref(instance)):
        raise TargetError(f"this machine's Vulkan driver does not start (status {status})")
    try:
        handles = (c_void_p * count.value)()
        loader.vkEnumeratePhysicalDevices(instance, byref(count), handles)
        return [_described(loader, c_void_p(handle)) for handle in handles[: count.value]]
    finally:
        loader.vkDestroyInstance(instance, None)


def _described(loader: ctypes.CDLL, handle: c_void_p) -> PhysicalDevice:
    subgroups = _Subgroups(size_control := _SizeControl())
    loader.vkGetPhysicalDeviceProperties2(handle, byref(properties := _Properties2(subgroups)))
    features: list[Any] = []
    for make in _FEATURES:
        features.append(make(*features[-1:]))
    loader.vkGetPhysicalDeviceFeatures2(handle, byref(features[-1]))
    return PhysicalDevice(
        properties=properties.properties,
        subgroups=subgroups,
        size_control=size_control,
        features=features,
    )
