"""TFLite's fixed-point arithmetic, which the integer LSTMs and SVDF follow to the bit.

Numbers are int64. What the lowerings need too is written with operators alone, so that it serves
numpy's arrays and the code being emitted alike. `x >> 63` is a mask of where `x` is negative.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from layerfold.support.signature import Array

Whole = TypeVar("Whole", bound=Any)
"""An int64 array or expression."""

ONE = 2**15 - 1
"""The greatest int16, which stands for 1 in a gate."""


def high_product(a: Whole, b: Any, bits: int = 31) -> Whole:
    """`a * b / 2**bits`, halves up."""
    return cast(Whole, (a * b + (1 << (bits - 1))) >> bits)


def shifted(x: Whole, right: Any) -> Whole:
    """`x / 2**right`, halves away from zero."""
    return cast(Whole, (x * 2 + (1 << right) + (x >> 63)) >> (right + 1))


@dataclass(frozen=True)
class Multiplier:
    """A real factor, as 31 bits and a power of two. Applying it rounds twice."""

    significand: int
    exponent: int

    @classmethod
    def of(cls, factor: float | np.floating[Any]) -> "Multiplier":
        """A factor too large for 64 bits saturates anyway, and one too small gives zero."""
        fraction, exponent = math.frexp(min(float(factor), 2.0**30))
        return cls(math.floor(fraction * 2**31 + 0.5) if exponent > -32 else 0, max(exponent, -31))

    def __call__(self, x: Whole) -> Whole:
        if self.exponent >= 0:
            return high_product(x, self.significand, max(31 - self.exponent, 1))
        return shifted(high_product(x, self.significand), -self.exponent)


def inverse_root(x: Whole) -> tuple[Whole, Whole]:
    """`1 / sqrt(x)` for `0 < x < 2**31`: a factor for `high_product`, and a shift to the right."""
    is_one, large = (x - 2) >> 63, ((1 << 29) - 1 - x) >> 63 & 1
    x, right = x >> large * 2, large + 11
    for pairs in 8, 4, 2, 1:  # Into the range from 2**27 to 2**29.
        step = (x - (1 << (29 - 2 * pairs))) >> 63 & pairs
        x, right = x << step * 2, right - step
    # Newton's method, with 28 bits after the point.
    half, root = shifted(x >> 1, 1), x * 0 + (1 << 28)
    for _ in range(5):
        cube = high_product(high_product(root, root), root) * 64
        root = (high_product(root, 3 << 27) - high_product(half, cube)) * 8
    left = (0 - right) & (right >> 63)
    root = high_product(root, round(math.sqrt(0.5) * 2**31)) << left
    return root + (is_one & (2**31 - 1 - root)), (right + left) & (is_one ^ -1)


def _saturated(x: Array) -> Array:
    return np.clip(x, -ONE - 1, ONE)


def _times(a: Array, b: Array | float) -> Array:
    """Of 16-bit numbers. A float is a constant with no bits before the point."""
    return np.asarray(high_product(a, round(b * 2**15) if isinstance(b, float) else b, 15))


def _exponential(x: Array, integer_bits: int) -> Array:
    """`e^x` for `x <= 0`: a series around -1/8, then a factor for each bit from 1/4 up."""
    fraction = 15 - integer_bits
    quarter = 1 << (fraction - 2)
    near = (x & (quarter - 1)) - quarter
    t = _saturated(near << integer_bits) + (1 << 12)
    square = _times(t, t)
    tail = _times(shifted(_times(square, square), 2) + _times(square, t), 1 / 3)
    series = t + shifted(tail + square, 1)
    power = _saturated(round(math.exp(-1 / 8) * 2**15) + _times(series, math.exp(-1 / 8)))
    for bit in range(-2, min(integer_bits, 5)):
        power = np.where(
            (near - x) >> (fraction + bit) & 1, _times(power, math.exp(-(2**bit))), power
        )
    return np.where(x == 0, ONE, np.where(x < -(32 << fraction), 0, power))


def _reciprocal(x: Array) -> Array:
    """`2 / (1 + x)` for `0 <= x <= 1`, with 13 bits after the point, by Newton's method."""
    half = (x + ONE + 1) >> 1
    guess = round(48 / 17 * 2**13) + _times(half, -32 / 17 / 4)
    for _ in range(3):
        guess = guess + _saturated(_times(guess, 2**13 - _times(half, guess)) * 4)
    return np.asarray(guess)


@cache
def sigmoid_table() -> Array:
    """For each int16 from the lowest up, with 3 bits before the point. Results have none."""
    x = np.arange(-ONE - 1, ONE + 1)
    above = _saturated(_reciprocal(_exponential(-np.abs(x), 3)) * 2)
    return np.where(x == 0, 2**14, np.where(x > 0, above, ONE - above)).astype(np.int16)


@cache
def tanh_table(integer_bits: int) -> Array:
    """As `sigmoid_table`, for any number of bits before the point."""
    x = np.arange(-ONE - 1, ONE + 1)
    size = _saturated((_reciprocal(_exponential(-np.abs(x), integer_bits + 1)) - 2**13) * 4)
    return np.asarray(np.sign(x) * size, np.int16)


def look_up(table: Array, x: Array) -> Array:
    """The entry for the nearest int16."""
    return np.asarray(table[_saturated(x) + ONE + 1], np.int64)
