import math
from collections.abc import Callable

from layerfold.dialect import Activation, Arithmetic, ElementwiseUnary, Floor, Prelu
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.numerics.elementwise import integer_bounds


def scaled(x: Edge, factor: float) -> Edge:
    return x if factor == 1 else x * factor


_ACTIVATIONS: dict[str, Callable[[Activation, Edge], Edge]] = {
    "abs": lambda op, x: x.apply("Abs"),
    "clamp": lambda op, x: x.apply("Clip", op.min, op.max),
    "elu": lambda op, x: x.apply("Elu", alpha=op.alpha),
    "gelu": lambda op, x: x.apply("Gelu"),
    "gelu_tanh": lambda op, x: x.apply("Gelu", approximate="tanh"),
    "hard_swish": lambda op, x: x.apply("HardSwish"),
    "leaky_relu": lambda op, x: x.apply("LeakyRelu", alpha=op.alpha),
    "linear": lambda op, x: scaled(x, op.alpha) + op.offset,
    "relu": lambda op, x: x.apply("Relu"),
    "sigmoid": lambda op, x: x.apply("Sigmoid"),
    "soft_relu": lambda op, x: x.apply("Softplus"),
    "sqrt": lambda op, x: x.apply("Sqrt"),
    "square": lambda op, x: x * x,
    "tanh": lambda op, x: scaled(scaled(x, op.beta).apply("Tanh"), op.alpha),
}


@write.register
def activation(op: Activation, graph: Graph, x: Edge) -> Edge:
    if op.input.type.is_integer and op.bounds:
        return x.apply("Clip", *integer_bounds(op))
    if op.bounds == (0, math.inf):
        return x.apply("Relu")
    return _ACTIVATIONS[op.function](op, x)


def _expm1(x: Edge) -> Edge:
    half = (x * 0.5).apply("Tanh")
    return (x.apply("Abs") < 0.5).where(2 * half / (1 - half), x.apply("Exp") - 1)


def _log1p(x: Edge) -> Edge:
    return (x.apply("Abs") < 0.5).where(2 * (x / (x + 2)).apply("Atanh"), (x + 1).apply("Log"))


# The others have ONNX's names.
_UNARY: dict[str, Callable[[Edge], Edge]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "logical_not": lambda x: x.apply("Not"),
    "rsqrt": lambda x: x.apply("Sqrt").apply("Reciprocal"),
}


@write.register
def unary(op: ElementwiseUnary, graph: Graph, x: Edge) -> Edge:
    return _UNARY[op.operation](x) if op.operation in _UNARY else x.apply(op.operation.title())


@write.register
def floor(op: Floor, graph: Graph, x: Edge) -> Edge:
    return x.apply("Floor")


def _has_other_sign(remainder: Edge, divisor: Edge) -> Edge:
    return (remainder < 0) & (divisor > 0) | (remainder > 0) & (divisor < 0)


def _floor_mod(a: Edge, b: Edge) -> Edge:
    remainder = a.apply("Mod", b, fmod=1)
    return _has_other_sign(remainder, b).where(remainder + b, remainder)


def _divisor(b: Edge) -> tuple[Edge | None, Edge]:
    """A division by 0 or by -1 may trap. Where it is one of those, and 1 in their place."""
    if b.data is not None and (b.data > 0).all():
        return None, b
    traps = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    return traps, traps.where(1, b)


def _quotient(a: Edge, b: Edge) -> Edge:
    traps, safe = _divisor(b)
    return traps.where(a * b, a / safe) if traps else a / b


def _floor_quotient(a: Edge, b: Edge) -> Edge:
    quotient = _quotient(a, b)
    return quotient - _has_other_sign(a - quotient * b, b).cast(a.dtype)


def _power(a: Edge, b: Edge) -> Edge:
    """By squaring, since `Pow` may go by way of floats, and not wrap around."""
    bits = 8 * b.dtype.itemsize - (b.dtype.kind == "i")
    if b.data is not None and (b.data >= 0).all():
        bits = max(int(b.data.max(initial=0)).bit_length(), 1)
    square, y = a, a.like(1)
    for bit in range(bits):
        y, square = (b & 1 << bit).equals(0).where(y, y * square), square * square
    return ((b < 0) & a.apply("Abs").equals(1).apply("Not")).where(0, y)


_BINARY: dict[str, Callable[[Edge, Edge], Edge]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "maximum": lambda a, b: a.apply("Max", b),
    "minimum": lambda a, b: a.apply("Min", b),
    "power": lambda a, b: a.apply("Pow", b),
    "squared_difference": lambda a, b: (gap := a - b) * gap,
    "floor_div": lambda a, b: (a / b).apply("Floor"),
    "floor_mod": _floor_mod,
}
_INTEGER_BINARY = _BINARY | {
    "div": _quotient,
    "floor_div": _floor_quotient,
    "floor_mod": lambda a, b: a.apply("Mod", _divisor(b)[1]),
    "power": _power,
}


@write.register
def arithmetic(op: Arithmetic, graph: Graph, a: Edge, b: Edge) -> Edge:
    return (_INTEGER_BINARY if op.result.type.is_integer else _BINARY)[op.kind](a, b)


@write.register
def prelu(op: Prelu, graph: Graph, x: Edge, alpha: Edge) -> Edge:
    x = x if op.input.shape == op.result.shape else x.apply("Expand", op.result.shape)
    return x.apply("PRelu", alpha)
