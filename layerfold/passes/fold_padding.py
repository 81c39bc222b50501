"""Rules that fold a pad into the window that slides over it."""

import math

from layerfold.dialect import Convolution, Pad, Pooling, Value, rule
from layerfold.dialect.encoding import Pairs
from layerfold.numerics.quantization import filling
from layerfold.passes.matching import sole


def _summed(first: Pairs, second: Pairs) -> Pairs:
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True))


def _widened(op: Convolution | Pooling, fill: float) -> tuple[Value, Pairs] | None:
    """The input of a pad before `op`, and the padding of both, if it puts `fill` around images."""
    pad = op.input.producer
    if not isinstance(pad, Pad) or pad.mode != "constant" or not pad.input.type.size:
        return None
    axes = op.channels_last(tuple(range(pad.input.rank)))
    batch, *spatial, channels = (pad.padding[axis] for axis in axes)
    type = pad.result.type
    if any(batch + channels) or filling(pad.value, type) != filling(fill, type):
        return None
    return pad.input, _summed(tuple(spatial), op.padding)


@rule
def pad_into_convolution(op: Convolution) -> Value | None:
    """convolution(pad(x, 0)) -> convolution(x), with more padding."""
    if not (found := _widened(op, 0)):
        return None
    return op.network.rebuild(op, input=found[0], padding=found[1]).result


@rule
def pad_into_pooling(op: Pooling) -> Value | None:
    """pooling(pad(x)) -> pooling(x), for a maximum over the lowest value or a mean over zeros."""
    is_max = op.function == "max"
    if not (found := _widened(op, -math.inf if is_max else 0)):
        return None
    x, padding = found
    if is_max:  # A window that sees only its own padding gives zero.
        keeps = all(max(pair) < size for pair, size in zip(padding, op.size, strict=True))
    else:
        keeps = op.count_padding or not any(map(any, op.padding))
    if not keeps or (op.ceil and not _keeps_last_windows(op, x, padding)):
        return None
    return op.network.rebuild(op, input=x, padding=padding, count_padding=not is_max).result


def _keeps_last_windows(op: Pooling, x: Value, padding: Pairs) -> bool:
    """With `ceil`, no window starts in the padding after an axis."""
    axes = zip(op.window, op.channels_last(x.shape)[1:-1], padding, strict=True)
    return all((axis.outputs - 1) * axis.stride < pair[0] + extent for axis, extent, pair in axes)


@rule
def compose_pads(op: Pad) -> Value | None:
    """pad(pad(x, v), v) -> pad(x, v)."""
    inner = sole(op.input, Pad)
    if not inner or not op.mode == inner.mode == "constant" or op.value != inner.value:
        return None
    return op.network.pad(inner.input, _summed(inner.padding, op.padding), op.value)


RULES = (pad_into_convolution, pad_into_pooling, compose_pads)
