import numpy as np

from layerfold.dialect import Resize
from layerfold.numerics.quantization import from_real, to_real
from layerfold.numerics.resize import samples
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def resize(op: Resize, x: Array) -> Array:
    if op.method == "nearest":
        return x.take(samples(op, 1).low, axis=1).take(samples(op, 2).low, axis=2)
    real = to_real(x, op.input.type).astype(np.float64)
    for axis in 1, 2:
        low, high, fraction = samples(op, axis)
        fraction = fraction.reshape(-1, *[1] * (3 - axis))
        real = real.take(low, axis) * (1 - fraction) + real.take(high, axis) * fraction
    return from_real(real, op.result.type)
