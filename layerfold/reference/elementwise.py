import math
from collections.abc import Callable
from functools import partial

import numpy as np

from layerfold.dialect import Activation, Arithmetic, ElementwiseUnary, Floor, Prelu, Unary
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import (
    FixedPoint,
    centered,
    converted,
    from_real,
    linear,
    product,
    saturate,
    to_real,
)
from layerfold.signature import Array

_erf = np.vectorize(math.erf, otypes=[np.float64])

_ACTIVATIONS: dict[str, Callable[[Activation, Array], Array]] = {
    "abs": lambda op, x: np.abs(x),
    "clamp": lambda op, x: np.clip(x, op.min, op.max),
    "elu": lambda op, x: np.where(x < 0, op.alpha * np.expm1(x), x),
    "gelu": lambda op, x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda op, x: (
        x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    ),
    "hard_swish": lambda op, x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda op, x: np.where(x < 0, op.alpha * x, x),
    "linear": lambda op, x: op.alpha * x + op.offset,
    "relu": lambda op, x: np.maximum(x, 0),
    "sigmoid": lambda op, x: 1 / (1 + np.exp(-x)),
    "soft_relu": lambda op, x: np.logaddexp(0, x),
    "sqrt": lambda op, x: np.sqrt(x),
    "square": lambda op, x: x * x,
    "tanh": lambda op, x: op.alpha * np.tanh(op.beta * x),
}

_UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "erf": _erf,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "logical_not": np.logical_not,
    "neg": np.negative,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": np.sign,
    "sin": np.sin,
    "sqrt": np.sqrt,
}

_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    "squared_difference": lambda a, b: np.square(a - b),
    "floor_div": lambda a, b: np.floor(a / b),
    "floor_mod": np.mod,
}


def _integer_power(base: Array, exponent: Array) -> Array:
    fraction = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, fraction, np.power(base, np.maximum(exponent, 0)))


# numpy's integers wrap around too, and give 0 when they are divided by 0.
_INTEGER_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    **_BINARY,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "floor_div": np.floor_divide,
    "power": _integer_power,
}


def _mapped(op: Unary, function: Callable[[Array], Array], x: Array) -> Array:
    source = op.input.type
    if not source.is_float and not source.quantization:
        return function(x)
    return from_real(function(to_real(x, source).astype(np.float64)), op.result.type)


def integer_bounds(op: Activation) -> tuple[int, int]:
    """The limits of a clamp on plain integers. As in a cast, they round towards zero."""
    low, high = converted(np.array(op.bounds, np.float32), op.input.type).tolist()
    return low, high


@compute.register
def activation(op: Activation, x: Array) -> Array:
    if op.input.type.is_integer and op.bounds:
        return np.clip(x, *integer_bounds(op))
    return _mapped(op, partial(_ACTIVATIONS[op.function], op), x)


@compute.register
def elementwise_unary(op: ElementwiseUnary, x: Array) -> Array:
    return _mapped(op, _UNARY[op.operation], x)


@compute.register
def floor(op: Floor, x: Array) -> Array:
    return _mapped(op, np.floor, x)


def code_table(op: Unary) -> Array:
    """A quantized function's result for each code, from the lowest up."""
    low, high = op.input.type.limits
    with np.errstate(all="ignore"):
        return np.asarray(compute(op, np.arange(low, high + 1)))


def code_bounds(op: Unary) -> tuple[int, int] | None:
    """The lowest and the highest code, if all that a quantized function does is to limit them."""
    if op.input.type != op.result.type:
        return None
    table, (low, high) = code_table(op), op.input.type.limits
    bounds = int(table[0]), int(table[-1])
    limits_only = np.array_equal(table, np.clip(np.arange(low, high + 1), *bounds))
    return bounds if limits_only else None


def sum_multipliers(op: Arithmetic) -> FixedPoint:
    """The arithmetic of a quantized `add` or `sub`."""
    return linear(op.result.type, op.left.type, op.right.type, sign=-1 if op.kind == "sub" else 1)


@compute.register
def arithmetic(op: Arithmetic, left: Array, right: Array) -> Array:
    a, b, result = op.left.type, op.right.type, op.result.type
    if result.is_integer:
        return _INTEGER_BINARY[op.kind](left, right)
    combine = _BINARY[op.kind]
    if result.quantization:
        x, y = centered(left, a), centered(right, b)
        match op.kind:
            case "add" | "sub":
                return saturate(sum_multipliers(op)(x, y), result)
            case "mul":
                return saturate(product(result, a, b)(x * y), result)
            case "maximum" | "minimum":
                steps = combine(linear(result, a)(x), linear(result, b)(y))
                return saturate(steps, result)
    return from_real(combine(to_real(left, a), to_real(right, b)), result)


@compute.register
def prelu(op: Prelu, x: Array, alpha: Array) -> Array:
    source, slope, result = op.input.type, op.alpha.type, op.result.type
    x, alpha = centered(x, source), centered(alpha, slope)
    if not result.quantization:
        return np.where(x < 0, x * alpha, x)
    below = product(result, source, slope)(x * alpha)
    return saturate(np.where(x < 0, below, linear(result, source)(x)), result)
