"""How many cells each window of a pool has, and the multipliers that average codes."""

import math
from functools import reduce

import numpy as np

from layerfold.dialect import Pooling, Slide
from layerfold.numerics.quantization import total
from layerfold.support.signature import Array


def cell_counts(op: Pooling, with_padding: bool) -> Array:
    """How many cells each window covers, as `[*windows, 1]`."""

    def along(axis: Slide) -> Array:
        starts = np.arange(axis.outputs) * axis.stride - axis.before
        low, high = (-axis.before, axis.extent + axis.after) if with_padding else (0, axis.extent)
        return np.asarray(np.clip(starts + axis.size, low, high) - np.clip(starts, low, high))

    return np.asarray(reduce(np.multiply.outer, map(along, op.window)))[..., None]


def divisors(op: Pooling) -> Array:
    """What each window's sum is divided by. One that covers no cells sums to zero anyway."""
    return np.maximum(cell_counts(op, op.count_padding), 1)


def every_count(op: Pooling) -> Array:
    """All that a divisor can be, from 1 up."""
    return np.arange(math.prod(op.size)) + 1


def average_multipliers(op: Pooling, by: Array) -> tuple[Array, Array]:
    """The fixed-point multiplier and shift that take a sum to steps, for each divisor in `by`."""
    counts, places = np.unique(by, return_inverse=True)
    cells = math.prod(op.size)
    fixed = [total(op.result.type, op.input.type, cells, count) for count in counts.tolist()]
    multipliers, shifts = np.array([(*each.multipliers, each.shift) for each in fixed]).T
    return multipliers[places], shifts[places]
