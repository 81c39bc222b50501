import math
from collections.abc import Callable
from functools import partial

from layerfold.dialect import Activation, ElementwiseBinary, ElementwiseUnary, Floor, Prelu, Unary
from layerfold.dialect.types import INT32
from layerfold.lowering.expressions import Expr, where
from layerfold.lowering.numerics import (
    centered,
    clamp,
    from_real,
    saturate,
    to_real,
    weighted_sum,
)
from layerfold.lowering.portable.generic import element, elementwise
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.elementwise import code_bounds, code_table, sum_multipliers
from layerfold.reference.numerics import linear, product


def _soft_relu(x: Expr) -> Expr:
    """ln(1 + e^x), arranged so that the power cannot overflow."""
    return clamp(x, 0, math.inf) + (-x.apply("math.absf")).apply("math.exp").apply("math.log1p")


def _has_fraction(x: Expr) -> Expr:
    """True of NaN too. On old CPUs `floor(x) == x` becomes a call to `truncf`, which IREE lacks."""
    return where(x.equals(x), x - x.apply("math.floor"), 1) > 0


def _sin(x: Expr) -> Expr:
    """`math.sin` loses its way far from zero, so whole turns are taken off first."""
    turns = (x * (1 / math.tau) + 0.5).apply("math.floor")
    # Two pi in parts, of which the first two are short enough for their products to be exact.
    for part in 201 / 2**5, 127 / 2**16, math.tau - 201 / 2**5 - 127 / 2**16:
        x = x - turns * part
    return clamp(x, -4, 4).apply("math.sin")


def _power(base: Expr, exponent: Expr) -> Expr:
    """`math.powf` is only right for a positive, finite base, so the other cases are spelled out."""
    size = base.apply("math.absf")
    logarithm = size.apply("math.log")
    magnitude = where(size.equals(1), size, (exponent * logarithm).apply("math.exp"))
    signed = where(_has_fraction(exponent * 0.5), magnitude.apply("math.copysign", base), magnitude)
    undefined = (base < 0) & (base > -math.inf)
    result = where(
        _has_fraction(exponent), where(undefined, base.like(math.nan), magnitude), signed
    )
    return where(exponent.equals(0), base.like(1), result)


_ACTIVATIONS: dict[str, Callable[[Activation, Expr], Expr]] = {
    "abs": lambda op, x: x.apply("math.absf"),
    "clamp": lambda op, x: clamp(x, op.min, op.max),
    "elu": lambda op, x: where(x < 0, x.apply("math.expm1") * op.alpha, x),
    "gelu": lambda op, x: x * ((x * math.sqrt(0.5)).apply("math.erf") + 1) * 0.5,
    "hard_swish": lambda op, x: x * clamp(x + 3, 0, 6) * (1 / 6),
    "leaky_relu": lambda op, x: where(x < 0, x * op.alpha, x),
    "linear": lambda op, x: x * op.alpha + op.offset,
    "relu": lambda op, x: clamp(x, 0, math.inf),
    "sigmoid": lambda op, x: 1 / ((-x).apply("math.exp") + 1),
    "soft_relu": lambda op, x: _soft_relu(x),
    "sqrt": lambda op, x: x.apply("math.sqrt"),
    "square": lambda op, x: x * x,
    "tanh": lambda op, x: (x * op.beta).apply("math.tanh") * op.alpha,
}

_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "maximum": Expr.maximum,
    "minimum": Expr.minimum,
    "power": _power,
    "squared_difference": lambda a, b: (a - b) * (a - b),
}


def _mapped(op: Unary, function: Callable[[Expr], Expr], x: Tensor) -> Tensor:
    source, dtype = op.input.type, op.result.type.dtype
    if not source.quantization:
        return elementwise(function, x, dtype=dtype)
    if bounds := code_bounds(op):
        return elementwise(lambda code: clamp(code, *bounds), x, dtype=dtype)
    table = Tensor.constant(code_table(op))
    lowest = source.limits[0]
    return elementwise(lambda code: element(table, code.to(INT32) - lowest), x, dtype=dtype)


@lower_op.register
def activation(op: Activation, x: Tensor) -> Tensor:
    return _mapped(op, partial(_ACTIVATIONS[op.function], op), x)


@lower_op.register
def elementwise_unary(op: ElementwiseUnary, x: Tensor) -> Tensor:
    if op.operation == "sin":
        return _mapped(op, _sin, x)
    name = {"abs": "math.absf", "neg": "arith.negf"}.get(op.operation, f"math.{op.operation}")
    return _mapped(op, lambda real: real.apply(name), x)


@lower_op.register
def floor(op: Floor, x: Tensor) -> Tensor:
    return _mapped(op, lambda real: real.apply("math.floor"), x)


@lower_op.register
def elementwise_binary(op: ElementwiseBinary, left: Tensor, right: Tensor) -> Tensor:
    a, b, result = op.left.type, op.right.type, op.result.type
    combine = _BINARY[op.operation]

    def in_float(p: Expr, q: Expr) -> Expr:
        return from_real(combine(to_real(p, a), to_real(q, b)), result)

    def in_integers(p: Expr, q: Expr) -> Expr:
        x, y = centered(p, a), centered(q, b)
        match op.operation:
            case "add" | "sub":
                return saturate(weighted_sum(sum_multipliers(op), x, y), result)
            case "mul":
                fixed = product(result, a.scale * b.scale)
                return saturate(weighted_sum(fixed, x * y, largest_term=255**2), result)
            case "maximum" | "minimum":
                return combine(
                    saturate(weighted_sum(linear(result, a.scale), x), result),
                    saturate(weighted_sum(linear(result, b.scale), y), result),
                )
        return in_float(p, q)

    body = in_integers if result.quantization else in_float
    return elementwise(body, left, right, dtype=result.dtype)


@lower_op.register
def prelu(op: Prelu, x: Tensor, alpha: Tensor) -> Tensor:
    source, slope, result = op.input.type, op.alpha.type, op.result.type

    def body(p: Expr, q: Expr) -> Expr:
        p, q = centered(p, source), centered(q, slope)
        if not result.quantization:
            return where(p < 0, p * q, p)
        below = weighted_sum(
            product(result, source.scale * slope.scale), p * q, largest_term=255**2
        )
        above = weighted_sum(linear(result, source.scale), p)
        return where(p < 0, saturate(below, result), saturate(above, result))

    return elementwise(body, x, alpha, dtype=result.dtype)
