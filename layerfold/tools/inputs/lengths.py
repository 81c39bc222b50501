"""Giving an input with an open length the length of a file."""

import math

from layerfold.errors import InputError, quoted
from layerfold.support.signature import TensorSpec


def holding(spec: TensorSpec, count: int) -> TensorSpec:
    """`spec`, with its open axis long enough for `count` elements."""
    fixed = [size for size in spec.shape if not isinstance(size, str)]
    if len(spec.shape) - len(fixed) > 1:
        raise InputError(
            f"input {quoted(spec.name)} is {spec}, and the file tells only one of its sizes; "
            "give a .npy file, or --shape"
        )
    length = -(-count // max(math.prod(fixed), 1))
    return spec.sized(tuple(length if isinstance(size, str) else size for size in spec.shape))
