"""Host memory that IREE's code can use as it is."""

import math
import mmap
from typing import IO, cast

import numpy as np

from layerfold.support.signature import Array, DType, Shape

# A cache line. IREE accepts less, but its code assumes this much, and then faults.
ALIGNMENT = 64
WORTH_SHARING = 128 * 1024
"""Handing IREE a new buffer takes as long as copying about this many bytes."""
WEIGHTS_SCOPE = "weights"
"""Where a module looks for its parameters, each of which it names by a number."""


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


def mapped(file: IO[bytes]) -> Array:
    """The bytes of a file, which every process that maps it shares."""
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def release(content: Array) -> None:
    """If these bytes are of a mapped file, let the system take their pages back from us."""
    whole = content.base
    memory = getattr(getattr(whole, "base", None), "obj", None)
    is_mapped = isinstance(whole, np.ndarray) and content.size
    if is_mapped and isinstance(memory, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        start = address(content) - address(cast(Array, whole))
        memory.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, content.size)
