"""Vulkan GPUs: which layers they take, and compiling the portable lowering within their limits."""

from layerfold.lowering.gpu.spirv import Declined as Declined
from layerfold.lowering.gpu.support import refusal as refusal
