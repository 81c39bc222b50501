from typing import NamedTuple

import numpy as np

from layerfold.dialect import Resize
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import from_real, to_real
from layerfold.signature import Array


class Samples(NamedTuple):
    """Along one axis, each output lies `fraction` of the way from input `low` to input `high`."""

    low: Array
    high: Array
    fraction: Array


def samples(op: Resize, axis: int) -> Samples:
    """Positions are float32, as in TFLite: that decides which pixel is nearest at a tie."""
    inputs, outputs = op.image[axis], op.size[axis - 1]
    ends = int(op.align_corners and outputs > 1)
    step, half = np.float32(inputs - ends) / np.float32(outputs - ends), op.half_pixel_centers / 2
    places = (np.arange(outputs, dtype=np.float32) + half) * step
    if op.method == "nearest":
        places = np.floor(places.astype(np.float64) + op.align_corners / 2)
    else:
        places = places - half
    places = np.clip(places, 0, inputs - 1)
    low, high = np.floor(places), np.ceil(places)
    return Samples(low.astype(np.int32), high.astype(np.int32), (places - low).astype(np.float32))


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
