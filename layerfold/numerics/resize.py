"""Where in its input each output of a resize lies."""

from typing import NamedTuple

import numpy as np

from layerfold.dialect import Resize
from layerfold.support.signature import Array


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
