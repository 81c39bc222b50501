"""Host memory that IREE's code can use as it is."""

import math

import numpy as np

from layerfold.signature import Array, DType, Shape

# IREE accepts less, but its code assumes this much, and then faults.
ALIGNMENT = 64


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def aligned(shape: Shape, dtype: DType) -> Array:
    """An array that is not yet filled."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % ALIGNMENT)


def realigned(array: Array) -> Array:
    """`array` itself if it is aligned, and else a copy that is."""
    if address(array) % ALIGNMENT == 0:
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def is_shareable(array: Array) -> bool:
    """Whether IREE can work on this very memory. It imports only what it could write to."""
    flags = array.flags
    plain = flags.c_contiguous and flags.writeable and array.dtype.isnative
    return plain and address(array) % ALIGNMENT == 0
