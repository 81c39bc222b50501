import numpy as np

from layerfold.dialect import Threefry
from layerfold.numerics.random import odd_numerators
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def threefry(op: Threefry, key: Array) -> Array:
    words = list(key.astype(np.uint32)[:, None])
    return odd_numerators(words, np.arange(op.count, dtype=np.uint32)) * 2.0**-24
