"""Emitting the arithmetic of `numerics.quantization`, for scalars and for vectors."""

import math

from layerfold.dialect import TensorType
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.expressions import Expr, Number, where
from layerfold.numerics.quantization import FixedPoint

# Adding this leaves a float32 below 2**22 with no bits after the point, and with the integer in
# its low bits. IREE expands `math.roundeven` into many operations, and on some CPUs into calls.
ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


def clamp(x: Expr, low: float, high: float) -> Expr:
    """`x` within these limits, or NaN if it is. On x86 each step is a single instruction."""
    if low > -math.inf:
        x = where(x < low, x.like(low), x)
    return where(x > high, x.like(high), x) if high < math.inf else x


def round_steps(x: Expr) -> Expr:
    """The nearest int32, halves to even, for any `x` that is not far outside every 16-bit type."""
    return (clamp(x, -(2**20), 2**20) + ROUNDER).view(INT32) - ROUNDER_BITS


def centered(code: Expr, type: TensorType) -> Expr:
    """A code less its zero point, in a type that holds that. Anything else stays as it is."""
    if not type.quantization:
        return code
    return code.to(INT64 if type.dtype == INT32 else INT32) - type.zero_point


def code_product(x: Expr, y: Expr, fixed: FixedPoint) -> Expr:
    """`fixed(x * y)`, for centred codes."""
    dtype = INT32 if fixed.largest < 2**31 else INT64
    return weighted_sum(fixed, x.to(dtype) * y.to(dtype))


def saturate(steps: Expr, type: TensorType, zero_point: Number | None = None) -> Expr:
    """The code that lies `steps` from the zero point, which a per-axis type must be given."""
    if type.dtype == INT32:
        steps = steps.to(INT64)
    codes = steps + (type.zero_point if zero_point is None else zero_point)
    return clamp(codes, *type.limits).to(type.dtype)


def to_real(element: Expr, type: TensorType) -> Expr:
    return centered(element, type).to(FLOAT32) * type.scale if type.quantization else element


def nearest_steps(real: Expr, scale: Number) -> Expr:
    return round_steps(where(real.equals(real), real, 0.0) / scale)


def from_real(real: Expr, type: TensorType) -> Expr:
    return saturate(nearest_steps(real, type.scale), type) if type.quantization else real


def real_sum(a: Expr, b: Expr) -> Expr:
    """The float32 nearest to the sum of two int32s, which may need 33 bits. Halves are exact."""
    high, low = (a >> 16) + (b >> 16), (a & 0xFFFF) + (b & 0xFFFF)
    return high.to(FLOAT32) * 65536 + low.to(FLOAT32)


def fits_int32(fixed: FixedPoint) -> bool:
    return sum(map(abs, fixed.multipliers)) * fixed.largest + fixed.half < 2**31 - 256


def weighted_sum(fixed: FixedPoint, *terms: Expr) -> Expr:
    """`fixed(*terms)`, in int32 if its terms' size allows it, and otherwise in int64."""
    dtype = INT32 if fits_int32(fixed) else INT64
    products = [term.to(dtype) * each for term, each in zip(terms, fixed.multipliers, strict=True)]
    return (sum(products[1:], products[0]) + fixed.half) >> fixed.shift
