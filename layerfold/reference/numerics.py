"""The arithmetic of quantized tensors. The lowerings take their constants from here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from layerfold.dialect import MultiplyAccumulate, TensorType
from layerfold.signature import Array


def centered(codes: Array, type: TensorType) -> Array:
    """Codes less their zero point, as integers that cannot overflow. Floats stay as they are."""
    return codes.astype(np.int64) - type.zero_points if type.quantization else codes


def saturate(steps: Array, type: TensorType) -> Array:
    """The codes that lie this many whole steps from the zero point, or the nearest that exist."""
    return np.asarray(np.clip(steps + type.zero_points, *type.limits), type.dtype)


def to_real(array: Array, type: TensorType) -> Array:
    """The float32 numbers that a tensor of any type stands for."""
    if not type.quantization:
        return array
    return np.asarray(centered(array, type).astype(np.float32) * type.scales)


def from_real(real: ArrayLike, type: TensorType) -> Array:
    """Real numbers as a tensor of `type`. Halves round to even, and NaN quantizes as zero."""
    with np.errstate(over="ignore"):
        real = np.asarray(real, np.float32)
        if type.dtype.kind == "f":
            return real
        return saturate(np.nan_to_num(np.rint(real / type.scales).astype(np.float64)), type)


def accumulator_scales(op: MultiplyAccumulate) -> Array:
    """For each output channel, the float32 factor from a sum of products to steps of the result."""
    with np.errstate(over="ignore"):
        scales = op.input.type.scales * op.weights.type.scales.ravel() / op.result.type.scales
    finite = np.minimum(scales, np.finfo(np.float32).max)
    return np.broadcast_to(finite, op.result.shape[-1:])


@dataclass(frozen=True)
class FixedPoint:
    """A weighted sum in integers: `sum(term * multiplier) / 2**shift`, rounded half up.

    Integers give the same bits everywhere, whereas LLVM may fuse a float multiply and add.
    """

    multipliers: tuple[int, ...]
    shift: int

    @classmethod
    def of(cls, factors: Sequence[float], bits: int = 30) -> "FixedPoint":
        """The largest multiplier gets `bits` bits after its leading one, within the limits."""
        exponent = math.frexp(max(map(abs, factors)))[1] - 1
        # The least shift keeps a sum of 8-bit terms within a step; the greatest, and the limit on
        # a factor, keep all within 64 bits. Past that limit, one step of a term saturates.
        shift = min(max(bits - exponent, 12), 2 * bits - 10)
        limited = np.clip(factors, -(2.0**24), 2.0**24)
        return cls(tuple(round(factor * 2**shift) for factor in limited.tolist()), shift)

    @property
    def half(self) -> int:
        return 1 << (self.shift - 1)

    def __call__(self, *terms: Array) -> Array:
        products = (term * each for term, each in zip(terms, self.multipliers, strict=True))
        return np.asarray((sum(products) + self.half) >> self.shift)


def linear(result: TensorType, *scales: float) -> FixedPoint:
    """For a sum of one or two 8-bit terms. With 20 bits it fits int32, as XNNPACK's add does."""
    return FixedPoint.of([scale / result.scale for scale in scales], bits=20)


def product(result: TensorType, scale: float) -> FixedPoint:
    """For one wide term: a product of codes, or the sum of a window."""
    return FixedPoint.of([scale / result.scale])
