"""The arithmetic of quantized tensors: codes, scales and fixed-point multipliers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from layerfold.dialect import BatchMatMul, MultiplyAccumulate, TensorType, constant_value
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array, is_float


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
    """Real numbers as float32, or as integers of `type`: halves to even, and NaN as zero."""
    with np.errstate(over="ignore"):
        real = np.asarray(real, np.float32)
        if type.is_float:
            return real
        return saturate(np.nan_to_num(np.rint(real / type.scales).astype(np.float64)), type)


def filling(value: float, type: TensorType) -> Array:
    """A tensor of `type`, or one element of it, that holds the real number `value`."""
    if type.quantization:
        return from_real(value, type)
    return converted(np.float32(value), type)


def converted(numbers: ArrayLike, type: TensorType) -> Array:
    """What `cast` makes of them."""
    x = np.asarray(numbers)
    with np.errstate(all="ignore"):
        x = x.astype(np.float32) if type.is_float or is_float(x.dtype) else x
        if x.dtype.kind != "f" or type.dtype.kind not in "iu":
            return x.astype(type.dtype)
        low, high = type.limits
        inside = np.where((x > low) & (x < high + 1.0), x, 0).astype(type.dtype)
        return np.where(x <= low, low, np.where(x >= high + 1.0, high, inside))


def accumulator_scales(op: MultiplyAccumulate | BatchMatMul) -> Array:
    """The float32 factor from a sum of products to steps of the result, for each channel or all."""
    x, weights = (operand.type for operand in op.operands[:2])
    with np.errstate(over="ignore"):
        scales = x.scales * weights.scales.ravel() / op.result.type.scales
    channels = weights.shape[op.channel_axis] if isinstance(op, MultiplyAccumulate) else 1
    return np.broadcast_to(np.minimum(scales, np.finfo(np.float32).max), channels)


def fits_accumulator(op: MultiplyAccumulate | BatchMatMul, with_bias: bool) -> bool:
    """Whether int32 holds each sum of products of centred codes, whatever the input is."""
    x, weights, *rest = op.operands
    if isinstance(op, BatchMatMul) and is_open(op.depth):
        return False
    added: Array | int = 0
    if rest and with_bias:
        if (bias := constant_value(rest[0])) is None:
            return False
        added = np.abs(bias.astype(np.float64))
    depth = multiply_adds(op) // (op.result.type.size or 1)
    if depth * x.type.span * weights.type.span + np.max(added) < 2**31:
        return True
    if (known := constant_value(weights)) is None or isinstance(op, BatchMatMul):
        return False
    rows = np.moveaxis(centered(known, weights.type), op.channel_axis, 0)
    above, below = (
        part(rows, 0).reshape(len(rows), -1).sum(1) for part in (np.maximum, np.minimum)
    )
    low, high = np.subtract(x.type.limits, x.type.zero_point)
    largest = np.maximum(above * high + below * low, -(above * low + below * high))
    return bool((largest + added < 2**31).all())


@dataclass(frozen=True)
class FixedPoint:
    """A weighted sum in integers: `sum(term * multiplier) / 2**shift`, rounded half up.

    Integers give the same bits everywhere, whereas LLVM may fuse a float multiply and add.
    No term may lie further from zero than `largest`.
    """

    multipliers: tuple[int, ...]
    shift: int
    largest: int

    @classmethod
    def of(cls, factors: Sequence[float], largest: int, bits: int = 30) -> "FixedPoint":
        """The largest multiplier gets `bits` bits after its leading one, within the limits."""
        width = largest.bit_length()
        # Past this limit on a factor, one step of a term saturates.
        limit = 2.0 ** min(24, 58 - width)
        limited = np.clip(factors, -limit, limit).tolist()
        exponent = math.frexp(max(map(abs, limited)))[1] - 1
        # The least shift keeps the sum within a step, and the greatest keeps it within 64 bits.
        shift = min(max(bits - exponent, min(width, 16) + 4), 2 * bits - 10, 60 - width - exponent)
        return cls(tuple(round(factor * 2**shift) for factor in limited), shift, largest)

    @property
    def half(self) -> int:
        return 1 << (self.shift - 1)

    def __call__(self, *terms: Array) -> Array:
        products = (term * each for term, each in zip(terms, self.multipliers, strict=True))
        return np.asarray((sum(products) + self.half) >> self.shift)


def linear(result: TensorType, *sources: TensorType, sign: int = 1) -> FixedPoint:
    """For one centred code, or that plus `sign` times a second.

    Between 8-bit types, 20 bits are enough and fit int32, as in XNNPACK's add.
    """
    factors = [
        each * type.scale / result.scale for each, type in zip((1, sign), sources, strict=False)
    ]
    largest = max(type.span for type in sources)
    return FixedPoint.of(factors, largest, bits=20 if max(largest, result.span) < 256 else 30)


def product(result: TensorType, left: TensorType, right: TensorType) -> FixedPoint:
    """For the product of two centred codes."""
    return FixedPoint.of([left.scale * right.scale / result.scale], left.span * right.span)


def total(result: TensorType, source: TensorType, count: int, divisor: int = 1) -> FixedPoint:
    """For the sum of `count` centred codes, over `divisor`."""
    return FixedPoint.of([source.scale / divisor / result.scale], source.span * count)
