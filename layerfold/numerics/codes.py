"""Unsigned codes of a few bits, packed along the last axis from each byte's lowest bit on."""

import numpy as np

from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array

LEAST_BLOCK = 16
"""Kernels take blocks that are a multiple of so many codes, and of 8 bytes."""


def unpacked_codes(packed: Array, bits: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = packed[..., None] >> shifts & (1 << bits) - 1
    return np.asarray(codes.reshape(*packed.shape[:-1], packed.shape[-1] * len(shifts)))


def packed_codes(codes: Array, bits: int) -> Array:
    """A last byte that is not full has zeros."""
    each = 8 // bits
    packed = np.zeros((*codes.shape[:-1], ceil_div(codes.shape[-1], each)), np.uint8)
    for place in range(each):
        part = codes[..., place::each].astype(np.uint8)
        packed[..., : part.shape[-1]] |= part << place * bits
    return packed
