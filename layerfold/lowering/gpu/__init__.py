"""Vulkan GPUs: which layers they take, and the portable lowering as shaders within their limits."""
