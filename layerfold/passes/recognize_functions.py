"""Recognizing the functions that exporters spell out in small ops."""

import math
from collections.abc import Iterator
from itertools import product

from layerfold.dialect import (
    Activation,
    Arithmetic,
    Concat,
    Reduction,
    Selection,
    Span,
    Value,
    rule,
)
from layerfold.passes.algebra import (
    argument_of,
    either_way,
    factors,
    is_polynomial,
    number,
    operands_of,
)
from layerfold.support.dimensions import is_open

_ROOT = math.sqrt(2 / math.pi)


def _gated(op: Arithmetic) -> Iterator[tuple[float, Value, Value]]:
    """Each way to see a whole product as `number * x * gate`."""
    user = op.result.sole_user
    continues = isinstance(user, Arithmetic) and user.kind in ("mul", "div")
    if not op.result.type.is_float or op.kind not in ("mul", "div"):
        return
    if continues and user and any(number(x) is not None for x in user.operands):
        return
    scale, values = factors(op.result)
    if len(values) == 2 and values[0].type == values[1].type == op.result.type:
        yield scale, values[0], values[1]
        yield scale, values[1], values[0]


def _scaled(x: Value, scale: float) -> Value:
    return x if math.isclose(scale, 1, rel_tol=1e-6) else x * scale


@rule
def recognize_gelu(op: Arithmetic) -> Value | None:
    """x * (1 + erf(x / sqrt(2))) / 2 -> gelu(x), and so for its approximation by tanh."""
    forms = {
        "gelu": ("erf", (0, math.sqrt(0.5))),
        "gelu_tanh": ("tanh", (0, _ROOT, 0, _ROOT * 0.044715)),
    }
    for scale, x, gate in _gated(op):
        for curve in (each for each, one in either_way(gate, "add") if number(one) == 1):
            for name, (function, coefficients) in forms.items():
                inner = argument_of(curve, function)
                if inner and is_polynomial(inner, x, *coefficients):
                    return _scaled(op.network.activation(x, name), 2 * scale)
    return None


@rule
def recognize_hard_swish(op: Arithmetic) -> Value | None:
    """x * clamp(x + 3, 0, 6) / 6 -> hard_swish(x), however the clamp is scaled."""
    for scale, x, gate in _gated(op):
        clamp = gate.producer
        if isinstance(clamp, Activation) and clamp.bounds and clamp.min == 0 < clamp.max:
            top = clamp.max
            if is_polynomial(clamp.input, x, top / 2, top / 6):
                return _scaled(op.network.activation(x, "hard_swish"), scale * top)
    return None


def _reduced(value: Value, kind: str) -> Reduction | None:
    op = value.producer
    return op if isinstance(op, Reduction) and op.kind == kind and op.keep_dims else None


def _summed_powers(total: Value | None, z: Value | None) -> tuple[Value, int] | None:
    """`x` and the axis, if `total` is sum(exp(z)) and `z` is x - max(x)."""
    sums, pair = total and _reduced(total, "sum"), z and operands_of(z, "sub")
    if not sums or not pair or argument_of(sums.input, "exp") != z or len(sums.reduced) != 1:
        return None
    peak = _reduced(pair[1], "max")
    fits = peak and (peak.input, peak.reduced) == (pair[0], sums.reduced)
    return (pair[0], sums.reduced[0]) if fits and pair[0].type.is_float else None


@rule
def recognize_softmax(op: Arithmetic) -> Value | None:
    """exp(z) / sum(exp(z)) -> softmax(x), where z = x - max(x); and so for its logarithm."""
    if op.kind == "div" and (found := _summed_powers(op.right, argument_of(op.left, "exp"))):
        return op.network.softmax(*found)
    if op.kind == "sub" and (found := _summed_powers(argument_of(op.right, "log"), op.left)):
        return op.network.log_softmax(*found)
    return None


def _reciprocal_root(value: Value) -> Value | None:
    """`x`, if `value` is `1 / sqrt(x)`."""
    if (pair := operands_of(value, "div")) and number(pair[0]) == 1:
        return argument_of(pair[1], "sqrt")
    return argument_of(value, "rsqrt")


def _normalized(x: Value, mean: Value, spread: Value | None) -> Value | None:
    """layer_normalization(x), if `mean` is that of `x` and `spread` its variance plus a number."""
    first = _reduced(mean, "mean")
    if not first or first.input != x or not x.type.is_float or not spread or spread.rank != x.rank:
        return None
    for variance, other in either_way(spread, "add"):
        second, epsilon = _reduced(variance, "mean"), number(other)
        if not second or second.reduced != first.reduced or epsilon is None:
            continue
        squares = second.input
        d = squares.producer.operands[0] if squares.producer and squares.producer.operands else x
        is_squared = operands_of(d, "sub") == (x, mean) and is_polynomial(squares, d, 0, 0, 1)
        if is_squared or (x, mean) in either_way(squares, "squared_difference"):
            return x.network.layer_normalization(x, first.reduced, epsilon)
    return None


@rule
def recognize_layer_normalization(op: Arithmetic) -> Value | None:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) -> layer_normalization(x)."""
    ways = [(d, _reciprocal_root(s)) for d, s in either_way(op.result, "mul")]
    ways += [(op.left, argument_of(op.right, "sqrt"))] * (op.kind == "div")
    for d, spread in ways:
        if (pair := operands_of(d, "sub")) and (found := _normalized(*pair, spread)):
            return found
    return None


@rule
def recognize_folded_layer_normalization(op: Arithmetic) -> Value | None:
    """x * s + (b - mean(x) * s) -> layer_normalization(x) * g + b, where s = g / deviation(x)."""
    for scaled, shift in either_way(op.result, "add"):
        if not (pair := operands_of(shift, "sub")):
            continue
        for x, s in either_way(scaled, "mul"):
            for mean in (each for each, same in either_way(pair[1], "mul") if same == s):
                for root, gain in either_way(s, "mul"):
                    if found := _normalized(x, mean, _reciprocal_root(root)):
                        return found * gain + pair[0]
    return None


@rule
def recognize_rms_normalization(op: Arithmetic) -> Value | None:
    """x / sqrt(mean(x * x) + epsilon) -> rms_normalization(x)."""
    ways = [(x, _reciprocal_root(s)) for x, s in either_way(op.result, "mul")]
    ways += [(op.left, argument_of(op.right, "sqrt"))] * (op.kind == "div")
    for x, spread in ways:
        is_plain = spread and spread.rank == x.rank and x.type.is_float
        for squares, other in either_way(spread, "add") if spread and is_plain else ():
            mean, epsilon = _reduced(squares, "mean"), number(other)
            if mean and epsilon is not None and is_polynomial(mean.input, x, 0, 0, 1):
                return op.network.rms_normalization(x, mean.reduced, epsilon)
    return None


def _half(value: Value | None, x: Value, which: int) -> bool:
    """Whether `value` is that half of the channels of `x`."""
    op, size = value and value.producer, x.shape[-1] // 2
    spans = [*(Span(0, n) for n in x.shape[:-1]), Span(which * size, size)]
    return isinstance(op, Selection) and op.input == x and op.spans == spans


@rule
def recognize_rotary_embedding(op: Arithmetic) -> Value | None:
    """x * cos + concat(-second_half(x), first_half(x)) * sin -> rotary_embedding(x, cos, sin)."""
    if not op.result.type.is_float or not op.result.rank or is_open(op.result.shape[-1]):
        return None
    for plain, turned in either_way(op.result, "add"):
        for (x, cos), (swapped, sin) in product(
            either_way(plain, "mul"), either_way(turned, "mul")
        ):
            join = swapped.producer
            if not isinstance(join, Concat) or len(join.inputs) != 2 or join.origins:
                continue
            fits = x.shape == swapped.shape == op.result.shape and cos.shape == sin.shape
            fits = fits and cos.shape[-1:] == x.shape[-1:] and x.shape[-1] % 2 == 0
            negated, kept = join.inputs
            if fits and _half(argument_of(negated, "neg"), x, 1) and _half(kept, x, 0):
                return op.network.rotary_embedding(x, cos, sin)
    return None


RULES = (
    recognize_gelu,
    recognize_hard_swish,
    recognize_softmax,
    recognize_layer_normalization,
    recognize_folded_layer_normalization,
    recognize_rms_normalization,
    recognize_rotary_embedding,
)
