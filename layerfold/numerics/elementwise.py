"""Functions of one element, and their tables for quantized types."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from layerfold.dialect import Activation, Arithmetic, ElementwiseUnary, Floor
from layerfold.numerics.quantization import FixedPoint, converted, from_real, linear, to_real
from layerfold.support.signature import Array

UnaryFunction = Activation | ElementwiseUnary | Floor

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
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": _erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logical_not": np.logical_not,
    "neg": np.negative,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
}


def integer_bounds(op: Activation) -> tuple[int, int]:
    """The limits of a clamp on plain integers. As in a cast, they round towards zero."""
    low, high = converted(np.array(op.bounds, np.float32), op.input.type).tolist()
    return low, high


def unary_result(op: UnaryFunction, x: Array) -> Array:
    """The layer's result for each element of `x`. Real numbers are computed in float64."""
    source = op.input.type
    function: Callable[[Array], Array] = np.floor
    if isinstance(op, Activation):
        if source.is_integer and op.bounds:
            return np.clip(x, *integer_bounds(op))
        function = partial(_ACTIVATIONS[op.function], op)
    elif isinstance(op, ElementwiseUnary):
        function = _UNARY[op.operation]
    if not source.is_float and not source.quantization:
        return function(x)
    return from_real(function(to_real(x, source).astype(np.float64)), op.result.type)


def code_table(op: UnaryFunction) -> Array:
    """A quantized function's result for each code, from the lowest up."""
    low, high = op.input.type.limits
    with np.errstate(all="ignore"):
        return unary_result(op, np.arange(low, high + 1))


def code_bounds(op: UnaryFunction) -> tuple[int, int] | None:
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
