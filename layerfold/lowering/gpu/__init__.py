"""Vulkan GPUs: which layers they take, and compiling the portable lowering within their limits."""

from layerfold.lowering.gpu.support import Declined as Declined, refusal as refusal
