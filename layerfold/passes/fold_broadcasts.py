"""Rules on broadcasting."""

import numpy as np

from layerfold.dialect import (
    BroadcastTo,
    Concat,
    Convolution2d,
    Elementwise,
    Resize,
    Value,
    constant_value,
    rule,
)
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.types import FLOAT32
from layerfold.support.dimensions import is_open


@rule
def absorb_broadcast(op: Elementwise) -> Value | None:
    """f(broadcast_to(x), y) -> f(x, y), when the result keeps its shape."""
    for index, operand in enumerate(op.operands):
        if isinstance(inner := operand.producer, BroadcastTo):
            operands = [*op.operands[:index], inner.input, *op.operands[index + 1 :]]
            if broadcast(*(x.shape for x in operands)) == op.result.shape:
                return op.network.rebuild(op, operands).result
    return None


@rule
def convolve_before_broadcast(op: Convolution2d) -> Value | None:
    """conv1x1(concat(x, resize(pixel))) -> conv1x1(x) + conv1x1(pixel), as in pyramid pooling."""
    join, weights, network = op.input.producer, constant_value(op.weights), op.network
    if not isinstance(join, Concat) or weights is None or not op.input.sole_user:
        return None
    is_pointwise = op.layout == "nhwc" and op.groups == 1 and all(x.is_trivial for x in op.window)
    is_float = all(x.type.dtype == FLOAT32 for x in (*op.operands, op.result))
    if not (is_pointwise and is_float and join.axis in (3, -1)) or join.origins:
        return None
    depths, pixels = [x.shape[3] for x in join.inputs], list(map(_repeated_pixel, join.inputs))
    if is_open(depths) or all(pixels) or not (pixel := next(filter(None, pixels), None)):
        return None
    others, parts = list(join.inputs), np.split(weights, np.cumsum(depths)[:-1], 3)
    del others[index := pixels.index(pixel)]
    once = network.rebuild(op, input=pixel, weights=network.constant(parts.pop(index)))
    rest = network.constant(np.concatenate(parts, 3))
    each = network.rebuild(op, input=network.concat(others, 3), weights=rest, bias=None)
    return each.result + once.result


def _repeated_pixel(x: Value) -> Value | None:
    """What each image of `x` is filled with, if it has only one value for each channel."""
    if not isinstance(op := x.producer, BroadcastTo | Resize) or op.input.shape == x.shape:
        return None
    return op.input if op.input.shape == (x.shape[0], 1, 1, x.shape[3]) else None


@rule
def equalize_ranks(op: Elementwise) -> Value | None:
    """f(x[a, b], y[b]) -> f(x, reshape(y, [1, b])). No lowering of ours needs it."""
    network, rank = op.network, op.frame
    if all(x.rank == rank for x in op.operands):
        return None
    operands = [
        x if x.rank == rank else network.reshape(x, (*[1] * (rank - x.rank), *x.shape))
        for x in op.operands
    ]
    return network.rebuild(op, operands).result


RULES = (absorb_broadcast, convolve_before_broadcast)
