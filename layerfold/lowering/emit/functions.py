"""The functions that MLIR lacks, or that IREE gets wrong for some numbers or on some CPUs."""

import math
from collections.abc import Sequence
from functools import reduce

from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.quantization import ROUNDER, ROUNDER_BITS, clamp

# The first 192 bits of 1 / tau, from the least significant word up.
_TURNS_IN_A_RADIAN = 0x4F10E410, 0x36D8A566, 0x7D4D3770, 0x7F09D5F4, 0x9391054A, 0x28BE60DB
# Minimax fits, from the constant up. The first is within 1e-7 of 2**x from -0.5 to 0.5. Two to the
# second is within 1e-8 of the tail, which it follows to 2e-5 of itself as far as 6. A looser fit
# shows in transformers that quantize GELU's result at run time, where one moved code spreads.
_POWER_OF_TWO = 1, 0.69314697756, 0.24022242001, 0.05550733757, 0.00967151824, 0.00132647429
_LOG2_OF_TAIL = (
    *(-1, -1.1511048, -0.459216, -0.052452575, 6.956836e-3, -1.630762e-6),
    *(-2.8226874e-4, 7.820312e-5, -1.1426734e-5, 9.14938e-7, -3.1461497e-8),
)
# From Cephes: atan(x) / x as a polynomial in x * x, as far as tan(pi / 8).
_ATAN = 1, -3.33329491539e-1, 1.99777106478e-1, -1.38776856032e-1, 8.05374449538e-2
# From here on, 1 is lost beside a float32's square.
_FAR = 2**13


def soft_relu(x: Expr) -> Expr:
    """ln(1 + e^x), arranged so that the power cannot overflow."""
    return clamp(x, 0, math.inf) + (-abs(x)).apply("math.exp").apply("math.log1p")


def _has_fraction(x: Expr) -> Expr:
    """True of NaN too. On old CPUs `floor(x) == x` becomes a call to `truncf`, which IREE lacks."""
    return where(x.equals(x), x - x.apply("math.floor"), 1) > 0


def within_a_turn(x: Expr) -> Expr:
    """`x` less its whole turns: `math.sin` and `math.cos` lose their way far from zero."""
    near, turns = x, (x * (1 / math.tau) + 0.5).apply("math.floor")
    # Two pi in parts, of which the first two are short enough for their products to be exact.
    for part in 201 / 2**5, 127 / 2**16, math.tau - 201 / 2**5 - 127 / 2**16:
        near = near - turns * part
    return where((abs(x) > 2**14) & (abs(x) < math.inf), _far_within_a_turn(x), near)


def _far_within_a_turn(x: Expr) -> Expr:
    """After Payne and Hanek: the mantissa meets only the bits of 1 / tau that leave a fraction."""
    bits = x.view("uint32")
    mantissa, shift = bits & 0x7FFFFF | 0x800000, 278 - (bits >> 23 & 0xFF)

    def word(index: Expr) -> Expr:
        found = index.like(0)
        for place, each in enumerate(_TURNS_IN_A_RADIAN):
            found = where(index.equals(place), index.like(each), found)
        return found

    # In 32 bits: where IREE emulates 64, its shift by zero is wrong.
    words, rest = [word((shift >> 5) + place) for place in range(3)], shift & 31
    low, high = (words[i] >> rest | words[i + 1] << 1 << 31 - rest for i in (0, 1))
    carry = (mantissa.to("uint64") * low.to("uint64") >> 32).to("uint32")
    angle = (mantissa * high + carry).to("int32").to(x.dtype) * (math.tau / 2**32)
    return where(x < 0, -angle, angle)


def power(base: Expr, exponent: Expr) -> Expr:
    """`math.powf` is only right for a positive, finite base, so the other cases are spelled out."""
    size = abs(base)
    logarithm = size.apply("math.log")
    magnitude = where(size.equals(1), size, (exponent * logarithm).apply("math.exp"))
    signed = where(_has_fraction(exponent * 0.5), magnitude.apply("math.copysign", base), magnitude)
    undefined = (base < 0) & (base > -math.inf)
    result = where(
        _has_fraction(exponent), where(undefined, base.like(math.nan), magnitude), signed
    )
    return where(exponent.equals(0), base.like(1), result)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    return reduce(
        lambda total, each: total * x + each, coefficients[-2::-1], x.like(coefficients[-1])
    )


def quick_exp2(x: Expr) -> Expr:
    """In half the instructions of `math.exp`, since it need not be right in the last half octave.

    From 127.5 on it is infinite, and below -126.5 it is zero.
    """
    x = clamp(x, -127, 128)
    bits = (x + ROUNDER).view("int32")
    fraction = x - (bits - ROUNDER_BITS).to(x.dtype)
    return near_exp2(fraction) * (bits + 127 << 23).view(x.dtype)


def near_exp2(x: Expr) -> Expr:
    """From -0.5 to 0.5."""
    return _horner(x, _POWER_OF_TWO)


def sigmoid(x: Expr) -> Expr:
    return 1 / (quick_exp2(x * -math.log2(math.e)) + 1)


def gelu(x: Expr) -> Expr:
    """By the normal distribution's tail, whose logarithm is smooth."""
    tail = quick_exp2(_horner(clamp(abs(x), -math.inf, 14), _LOG2_OF_TAIL))
    return x * where(x < 0, tail, 1 - tail)


def gelu_tanh(x: Expr) -> Expr:
    return x * sigmoid((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi))


def atan(x: Expr) -> Expr:
    """The angle is measured from the nearest of 0, pi / 4 and pi / 2."""
    size = abs(x)
    is_low, is_high = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    rest = where(is_low, size, where(is_high, -1 / size, (size - 1) / (size + 1)))
    start = where(is_low, x.like(0), where(is_high, x.like(math.pi / 2), math.pi / 4))
    return (start + rest * _horner(rest * rest, _ATAN)).apply("math.copysign", x)


def asin(x: Expr) -> Expr:
    return atan(x / ((1 - x) * (1 + x)).apply("math.sqrt"))


def acos(x: Expr) -> Expr:
    return atan(((1 - x) / (1 + x)).apply("math.sqrt")) * 2


def expm1(x: Expr) -> Expr:
    """`math.expm1` is left only the numbers for which subtracting 1 would cancel digits."""
    return where(abs(x) < 1, x.apply("math.expm1"), x.apply("math.exp") - 1)


def _half_exp(x: Expr) -> Expr:
    """e^x / 2, which is finite a little further than e^x is."""
    root = (x * 0.5).apply("math.exp")
    return root * 0.5 * root


def sinh(x: Expr) -> Expr:
    return (_half_exp(abs(x)) * expm1(abs(x) * -2)).apply("math.copysign", x)


def cosh(x: Expr) -> Expr:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log_of_twice_or(size: Expr, excess: Expr) -> Expr:
    """ln(1 + excess), for an excess that tends to twice `size`, and may overflow on the way."""
    return where(size > _FAR, size.apply("math.log") + math.log(2), excess.apply("math.log1p"))


def asinh(x: Expr) -> Expr:
    excess = abs(x) + x * x / ((x * x + 1).apply("math.sqrt") + 1)
    return _log_of_twice_or(abs(x), excess).apply("math.copysign", x)


def acosh(x: Expr) -> Expr:
    return _log_of_twice_or(x, x - 1 + (x - 1).apply("math.sqrt") * (x + 1).apply("math.sqrt"))


def atanh(x: Expr) -> Expr:
    return ((abs(x) * 2 / (1 - abs(x))).apply("math.log1p") * 0.5).apply("math.copysign", x)


def round_to_even(x: Expr) -> Expr:
    """From 2**23 on, a float32 has no bits after the point. A GPU would cancel `+ c - c`."""
    whole = ((abs(x) + 2**23).view("int32") - 0x4B000000).to(x.dtype)
    return where(abs(x) < 2**23, whole.apply("math.copysign", x), x)


def sign(x: Expr) -> Expr:
    return where(x > 0, x.like(1), where(x < 0, x.like(-1), x))


def _divisor(b: Expr) -> Expr:
    """1 instead of the integers that can trap: 0, and -1, whose quotient may overflow."""
    return where(b.equals(0) | (b.equals(-1) & (b < 0)), b.like(1), b)


def _is_short(remainder: Expr, b: Expr) -> Expr:
    """Whether dividing towards zero stopped short of the floor."""
    return ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))


def _remainder(a: Expr, b: Expr) -> Expr:
    """SPIR-V's is taken of the magnitudes, and the lowest integer has none."""
    return a.remainder(b) if a.dtype.kind == "f" else a - a.quotient(_divisor(b)) * _divisor(b)


def floor_mod(a: Expr, b: Expr) -> Expr:
    remainder = _remainder(a, b)
    return where(_is_short(remainder, b), remainder + b, remainder)


def integer_div(a: Expr, b: Expr) -> Expr:
    return where(_divisor(b).equals(b), a.quotient(_divisor(b)), a * b)


def integer_floor_div(a: Expr, b: Expr) -> Expr:
    return integer_div(a, b) - _is_short(_remainder(a, b), b).to(a.dtype)


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring. Below zero, the exponent's last bit is all that counts for 1 and -1."""
    result, square = base.like(1), base
    for bit in range(8 * base.dtype.itemsize):
        result = where((exponent >> bit & 1).equals(0), result, result * square)
        square = square * square
    return where((exponent >= 0) | abs(base).equals(1), result, 0)
