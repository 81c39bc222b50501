import math
from collections.abc import Callable
from functools import partial

from layerfold.dialect import Activation, ElementwiseBinary, ElementwiseUnary, Floor, Prelu
from layerfold.dialect.types import INT32
from layerfold.lowering.emit import functions
from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.quantization import (
    centered,
    clamp,
    code_product,
    from_real,
    saturate,
    to_real,
    weighted_sum,
)
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import element, elementwise
from layerfold.lowering.portable.registry import Formula, formula, lower_op
from layerfold.numerics.elementwise import (
    UnaryFunction,
    code_bounds,
    code_table,
    integer_bounds,
    sum_multipliers,
)
from layerfold.numerics.quantization import linear, product

_ACTIVATIONS: dict[str, Callable[[Activation, Expr], Expr]] = {
    "abs": lambda op, x: abs(x),
    "clamp": lambda op, x: clamp(x, op.min, op.max),
    "elu": lambda op, x: where(x < 0, x.apply("math.expm1") * op.alpha, x),
    "gelu": lambda op, x: functions.gelu(x),
    "gelu_tanh": lambda op, x: functions.gelu_tanh(x),
    "hard_swish": lambda op, x: x * clamp(x + 3, 0, 6) * (1 / 6),
    "leaky_relu": lambda op, x: where(x < 0, x * op.alpha, x),
    "linear": lambda op, x: x * op.alpha + op.offset,
    "relu": lambda op, x: clamp(x, 0, math.inf),
    "sigmoid": lambda op, x: functions.sigmoid(x),
    "soft_relu": lambda op, x: functions.soft_relu(x),
    "sqrt": lambda op, x: x.apply("math.sqrt"),
    "square": lambda op, x: x * x,
    "tanh": lambda op, x: (x * op.beta).apply("math.tanh") * op.alpha,
}

_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "abs": abs,
    "acos": functions.acos,
    "acosh": functions.acosh,
    "asin": functions.asin,
    "asinh": functions.asinh,
    "atan": functions.atan,
    "atanh": functions.atanh,
    "ceil": lambda x: x.apply("math.ceil"),
    "cos": lambda x: functions.within_a_turn(x).apply("math.cos"),
    "cosh": functions.cosh,
    "erf": lambda x: x.apply("math.erf"),
    "exp": lambda x: x.apply("math.exp"),
    "expm1": functions.expm1,
    "log": lambda x: x.apply("math.log"),
    "log1p": lambda x: x.apply("math.log1p"),
    "logical_not": lambda x: x.equals(0),
    "neg": Expr.__neg__,
    "round": functions.round_to_even,
    "rsqrt": lambda x: x.apply("math.rsqrt"),
    "sign": functions.sign,
    "sin": lambda x: functions.within_a_turn(x).apply("math.sin"),
    "sinh": functions.sinh,
    "sqrt": lambda x: x.apply("math.sqrt"),
}

BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "maximum": Expr.maximum,
    "minimum": Expr.minimum,
    "power": functions.power,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "floor_div": lambda a, b: (a / b).apply("math.floor"),
    "floor_mod": functions.floor_mod,
}

_INTEGER_BINARY = BINARY | {
    "div": functions.integer_div,
    "floor_div": functions.integer_floor_div,
    "power": functions.integer_power,
}


@formula.register
def activation(op: Activation) -> Formula | None:
    if op.input.type.is_integer and op.bounds:
        return lambda whole: clamp(whole, *integer_bounds(op))
    return _unless_codes(op, partial(_ACTIVATIONS[op.function], op))


@formula.register
def elementwise_unary(op: ElementwiseUnary) -> Formula | None:
    return _unless_codes(op, _UNARY[op.operation])


@formula.register
def floor(op: Floor) -> Formula | None:
    return _unless_codes(op, lambda real: real.apply("math.floor"))


def _unless_codes(op: UnaryFunction, function: Formula) -> Formula | None:
    """A function of codes that does more than limit them needs a table."""
    if not op.input.type.quantization:
        return function
    bounds = code_bounds(op)
    return partial(clamp, low=bounds[0], high=bounds[1]) if bounds else None


@lower_op.register
def by_formula(op: UnaryFunction | ElementwiseBinary | Prelu, *operands: Tensor) -> Tensor:
    dtype = op.result.type.dtype
    if body := formula(op):
        return elementwise(body, *operands, dtype=dtype)
    assert isinstance(op, UnaryFunction)
    table, lowest = Tensor.constant(code_table(op)), op.input.type.limits[0]
    return elementwise(lambda code: element(table, code.to(INT32) - lowest), *operands, dtype=dtype)


@formula.register
def elementwise_binary(op: ElementwiseBinary) -> Formula:
    a, b, result = op.left.type, op.right.type, op.result.type
    combine = (_INTEGER_BINARY if result.is_integer else BINARY)[op.operation]

    def directly(p: Expr, q: Expr) -> Expr:
        return from_real(combine(to_real(p, a), to_real(q, b)), result)

    def in_steps(p: Expr, q: Expr) -> Expr:
        x, y = centered(p, a), centered(q, b)
        match op.operation:
            case "add" | "sub":
                return saturate(weighted_sum(sum_multipliers(op), x, y), result)
            case "mul":
                return saturate(code_product(x, y, product(result, a, b)), result)
            case "maximum" | "minimum":
                return combine(
                    saturate(weighted_sum(linear(result, a), x), result),
                    saturate(weighted_sum(linear(result, b), y), result),
                )
        return directly(p, q)

    return in_steps if result.quantization else directly


@formula.register
def prelu(op: Prelu) -> Formula:
    source, slope, result = op.input.type, op.alpha.type, op.result.type

    def body(p: Expr, q: Expr) -> Expr:
        p, q = centered(p, source), centered(q, slope)
        if not result.quantization:
            return where(p < 0, p * q, p)
        below = code_product(p, q, product(result, source, slope))
        above = weighted_sum(linear(result, source), p)
        return where(p < 0, saturate(below, result), saturate(above, result))

    return body
