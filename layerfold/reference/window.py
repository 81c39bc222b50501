"""The cells under a sliding window."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from layerfold.dialect import Slide
from layerfold.support.signature import Array


def taps(x: Array, window: Sequence[Slide], fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each position in the window, with what it sees of channels-last `x` for every output."""
    padding = [(axis.before, max(axis.reach - axis.before - axis.extent, 0)) for axis in window]
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    for tap in product(*(range(axis.size) for axis in window)):
        cells = (
            slice(t * axis.dilation, axis.reach - axis.span + t * axis.dilation + 1, axis.stride)
            for t, axis in zip(tap, window, strict=True)
        )
        yield tap, padded[:, *cells]
