from functools import reduce

import numpy as np

from layerfold.dialect import Pooling
from layerfold.numerics.pooling import average_multipliers, cell_counts, divisors
from layerfold.numerics.quantization import centered, from_real, linear, saturate, to_real
from layerfold.reference.interpreter import compute
from layerfold.reference.window import taps
from layerfold.support.signature import Array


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
        multipliers, shifts = average_multipliers(op, divisors(op))
        sums = summed(centered(x, source))
        return saturate((sums * multipliers + (1 << (shifts - 1))) >> shifts, result)
    real = to_real(x, source).astype(np.float64)
    if op.function == "average":
        return np.asarray(summed(real) / divisors(op))
    return from_real(np.sqrt(summed(real**2) / divisors(op)), result)
