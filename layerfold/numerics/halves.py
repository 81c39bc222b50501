"""Float32 weights that 16 bits hold exactly, as for a model that was trained or saved in those."""

import numpy as np

from layerfold.support.signature import BFLOAT16, Array, DType

LEAST_NARROWED = 64 << 10
"""The bytes from which weights are worth keeping in 16 bits."""
# They are tried a few at first, which nearly always settles it.
_FIRST, _AT_ONCE = 64, 1 << 20


def narrowest(weights: Array) -> DType:
    """bfloat16 or float16, if float32 `weights` lose no bit in it; else their own type."""
    dtype: DType = weights.dtype
    if dtype != np.float32:
        return dtype
    flat = weights.ravel("K")
    pieces = [flat[:_FIRST], *(flat[i : i + _AT_ONCE] for i in range(0, flat.size, _AT_ONCE))]
    if not any((each.view(np.uint32) & 0xFFFF).any() for each in pieces):
        return BFLOAT16
    with np.errstate(over="ignore"):
        is_half = all(np.array_equal(each.astype(np.float16), each) for each in pieces)
    return np.dtype(np.float16) if is_half else dtype
