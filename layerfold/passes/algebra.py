"""Seeing through the ways that exporters spell float arithmetic."""

import numpy as np
from numpy.polynomial import polynomial as poly

from layerfold.dialect import Activation, Arithmetic, ElementwiseUnary, Value, constant_value
from layerfold.support.signature import Array

# No formula that is recognized nests more deeply, and a shared value is visited on every path.
_DEPTH = 7


def number(value: Value) -> float | None:
    """The value of a float constant that has one element."""
    data = constant_value(value) if value.type.size == 1 and value.type.is_float else None
    return None if data is None else float(data.item())


def operands_of(value: Value, kind: str) -> tuple[Value, Value] | None:
    op = value.producer
    return (op.left, op.right) if isinstance(op, Arithmetic) and op.kind == kind else None


def either_way(value: Value, kind: str) -> list[tuple[Value, Value]]:
    """The operands of an operation that commutes, in both orders; none if it is another."""
    return [pair, pair[::-1]] if (pair := operands_of(value, kind)) else []


def argument_of(value: Value, function: str) -> Value | None:
    """`x`, if `value` is `function(x)` with no parameters."""
    op = value.producer
    if isinstance(op, ElementwiseUnary) and op.operation == function:
        return op.input
    is_it = isinstance(op, Activation) and op.function == function and op.alpha == op.beta == 1
    return op.input if is_it and isinstance(op, Activation) else None


def factors(value: Value, depth: int = _DEPTH) -> tuple[float, list[Value]]:
    """A product as a number and its other factors. One that others read too is not opened."""
    if (known := number(value)) is not None:
        return known, []
    if depth and (depth == _DEPTH or value.sole_user):
        if pair := operands_of(value, "mul"):
            (a, first), (b, second) = (factors(x, depth - 1) for x in pair)
            return a * b, first + second
        if (pair := operands_of(value, "div")) and (divisor := number(pair[1])):
            a, first = factors(pair[0], depth - 1)
            return a / divisor, first
    return 1.0, [value]


def scaled_by(value: Value) -> tuple[Value, float] | None:
    """`x` and the number, if `value` is `x` times a number or over one."""
    ways = [(x, number(c)) for x, c in either_way(value, "mul")]
    if (pair := operands_of(value, "div")) and (divisor := number(pair[1])):
        ways.append((pair[0], 1 / divisor))
    return next(((x, c) for x, c in ways if c is not None and x.shape == value.shape), None)


def polynomial(value: Value, x: Value, depth: int = _DEPTH) -> Array | None:
    """The coefficients of `value` as a polynomial in `x`, from the constant up."""
    if value == x:
        return np.array([0.0, 1.0])
    if (known := number(value)) is not None:
        return np.array([known])
    if not depth or not isinstance(op := value.producer, Activation | Arithmetic):
        return None
    terms = [each for y in op.operands if (each := polynomial(y, x, depth - 1)) is not None]
    if len(terms) < len(op.operands) or max(map(len, terms)) > 4:
        return None
    a, b = terms[0], terms[-1]
    match op.function if isinstance(op, Activation) else op.kind:
        case "linear" if isinstance(op, Activation):
            return poly.polyadd(a * op.alpha, [op.offset])
        case "add":
            return poly.polyadd(a, b)
        case "mul" | "square":
            return poly.polymul(a, b)
        case "div" if len(b) == 1 and b[0]:
            return np.asarray(a / b)
        case "power" if b.tolist() in ([2], [3]):
            return poly.polypow(a, int(b[0]))
    return None


def is_polynomial(value: Value, x: Value, *coefficients: float) -> bool:
    """To within what float32 constants and their products can tell."""
    found = polynomial(value, x)
    fits = found is not None and len(found) == len(coefficients)
    return fits and found is not None and np.allclose(found, coefficients, rtol=1e-6, atol=0)
