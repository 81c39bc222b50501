"""Softmax and the normalizations of one pixel, whose channels are gone over several times."""

import math
from collections.abc import Callable

from layerfold.dialect import RmsNormalization, Softmax, Standardizing
from layerfold.lowering.emit.expressions import Expr, Index, where
from layerfold.lowering.emit.functions import quick_exp2

Loader = Callable[[Index, int], Expr]
"""Gives so many channels of a pixel, from one on."""
Combine = Callable[[Expr, Expr], Expr]
Total = Callable[[Loader, Combine, float], Expr]
"""Combines all the channels of a pixel, beginning with a number, in one lane."""


def softmax_powers(op: Softmax, real: Loader, total: Total) -> Loader:
    """The result, but for a factor."""
    # A NaN that this passes over reaches the sum anyway.
    peak = total(real, lambda kept, x: where(x > kept, x, kept), -math.inf)
    gain = op.beta * math.log2(math.e)
    return lambda first, count: quick_exp2((real(first, count) - peak.padded(count)) * gain)


def standardized(op: Standardizing, real: Loader, total: Total) -> Loader:
    centered = real if isinstance(op, RmsNormalization) else _centered(op, real, total)

    def square(first: Index, count: int) -> Expr:
        deviation = centered(first, count)
        return deviation * deviation

    variance = total(square, Expr.__add__, 0) / op.result.shape[-1]
    factor = 1 / (variance + op.epsilon).apply("math.sqrt")
    return lambda first, count: centered(first, count) * factor.padded(count)


def _centered(op: Standardizing, real: Loader, total: Total) -> Loader:
    channels = op.result.shape[-1]
    rough = total(real, Expr.__add__, 0) / channels
    # In a constant row, the mean's rounding error would be all that is normalized.
    rest = total(lambda first, n: real(first, n) - rough.padded(n), Expr.__add__, 0)
    mean = rough + rest / channels
    return lambda first, count: real(first, count) - mean.padded(count)
