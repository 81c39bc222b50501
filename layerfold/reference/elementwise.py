from collections.abc import Callable

import numpy as np

from layerfold.dialect import Arithmetic, Prelu
from layerfold.numerics.elementwise import UnaryFunction, sum_multipliers, unary_result
from layerfold.numerics.quantization import centered, from_real, linear, product, saturate, to_real
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array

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


@compute.register
def unary(op: UnaryFunction, x: Array) -> Array:
    return unary_result(op, x)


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
