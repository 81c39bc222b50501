"""The ways in which a TFLite file stores a tensor in less space."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layerfold.support.signature import Array, Shape


def nibbles(raw: Array, count: int) -> Array:
    """Signed 4-bit numbers as int8. Each byte holds the first of two in its low half."""
    signed = raw.view(np.int8)
    return np.stack([signed << 4 >> 4, signed >> 4], axis=1).ravel()[:count]


class Level(NamedTuple):
    """One axis of a sparse tensor: all of its `size` places, or compressed rows."""

    size: int
    segments: Array | None
    indices: Array | None


def densified(
    values: Array,
    shape: Shape,
    order: Sequence[int],
    blocked: Sequence[int],
    levels: Sequence[Level],
) -> Array:
    """`levels` go through the axes in `order`. Those past the shape's lie within the blocks that
    the axes `blocked` are cut into."""
    places: list[Array] = []
    count = 1
    for level in levels:
        if level.segments is None or level.indices is None:
            if not 0 <= count * level.size <= math.prod(shape):
                raise ValueError
            lengths, indices = np.full(count, level.size), np.tile(np.arange(level.size), count)
        else:
            lengths, indices = np.diff(level.segments[: count + 1].astype(np.int64)), level.indices
            if lengths.sum() != len(indices):
                raise ValueError
        places = [*(np.repeat(each, lengths) for each in places), indices.astype(np.int64)]
        count = len(indices)
    by_axis = dict(zip(order, places, strict=True))
    for inner, axis in enumerate(blocked, len(shape)):
        by_axis[axis] = by_axis[axis] * levels[order.index(inner)].size + by_axis[inner]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(by_axis[axis] for axis in range(len(shape)))] = values[:count]
    return dense
