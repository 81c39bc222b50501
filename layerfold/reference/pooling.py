import math
from functools import reduce

import numpy as np

from layerfold.dialect import Pooling, Slide
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import centered, from_real, linear, saturate, to_real, total
from layerfold.reference.window import taps
from layerfold.signature import Array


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


def average_multipliers(op: Pooling) -> tuple[Array, Array]:
    """The fixed-point multiplier and shift that take each window's sum to steps of the result."""
    counts, places = np.unique(divisors(op), return_inverse=True)
    cells = math.prod(op.size)
    fixed = [total(op.result.type, op.input.type, cells, count) for count in counts.tolist()]
    multipliers, shifts = np.array([(*each.multipliers, each.shift) for each in fixed]).T
    return multipliers[places], shifts[places]


@compute.register
def pooling(op: Pooling, x: Array) -> Array:
    source, result = op.input.type, op.result.type

    def summed(cells: Array) -> Array:
        return reduce(np.add, (seen for _, seen in taps(cells, op.window, 0)))

    if op.function == "max":
        cells = centered(x, source).astype(np.float64)
        peaks = reduce(np.maximum, (seen for _, seen in taps(cells, op.window, -np.inf)))
        peaks = np.where(cell_counts(op, with_padding=False) > 0, peaks, 0)
        if not result.quantization:
            return peaks
        return saturate(linear(result, source)(peaks.astype(np.int64)), result)
    if op.function == "average" and result.quantization:
        multipliers, shifts = average_multipliers(op)
        sums = summed(centered(x, source))
        return saturate((sums * multipliers + (1 << (shifts - 1))) >> shifts, result)
    real = to_real(x, source).astype(np.float64)
    if op.function == "average":
        return np.asarray(summed(real) / divisors(op))
    return from_real(np.sqrt(summed(real**2) / divisors(op)), result)
