"""Recognizing the layers that exporters spell as reshapes around a transpose."""

import math
from collections.abc import Iterator

from layerfold.dialect import BatchToSpaceNd, Layout, Permutation, Reshape, Value, rule
from layerfold.dialect.axes import Order, inverse
from layerfold.passes.matching import sole
from layerfold.passes.views import View, view_of
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Shape


def _regrouping(op: Reshape) -> tuple[Value, View] | None:
    """The `x` and the view of reshape(transpose(reshape(x)))."""
    middle = sole(op.input, Permutation)
    first = middle and sole(middle.input, Reshape)
    if not middle or not first or not op.result.type.size:
        return None
    return first.input, view_of(first.shape, middle.order)


@rule
def recognize_channel_shuffle(op: Reshape) -> Value | None:
    """[..., (g c), ...] -> [..., (c g), ...] is channel_shuffle(x, g)."""
    if not (found := _regrouping(op)) or found[0].shape != op.shape:
        return None
    x, view = found
    for axis, size in enumerate(x.shape):
        counts = (run.size for run in view if not is_open((run.size, size)))
        for groups in (count for count in counts if 1 < count < size and size % count == 0):
            split = (
                math.prod(x.shape[:axis]),
                groups,
                size // groups,
                math.prod(x.shape[axis + 1 :]),
            )
            if view == view_of(split, (0, 2, 1, 3)):
                return op.network.channel_shuffle(x, groups, axis)
    return None


def _spreadings(deep: Shape, wide: Shape) -> Iterator[tuple[int, Layout, Shape, Order]]:
    """Each depth_to_space between these shapes: its block and layout, a reshape and a transpose."""
    if len(deep) != 4 or len(wide) != 4 or is_open(b := wide[2] // deep[2]) or b < 2:
        return
    n, h, w, c = *deep[:3], wide[3]
    if wide == (n, h * b, w * b, c):
        yield b, Layout.NHWC, (n, h, w, b, b, c), (0, 1, 3, 2, 4, 5)
    c, h, w = wide[1], *deep[2:]
    if wide == (n, c, h * b, w * b):
        yield b, Layout.NCHW, (n, b, b, c, h, w), (0, 3, 4, 1, 5, 2)


@rule
def recognize_depth_to_space(op: Reshape) -> Value | None:
    """[n, h, w, (y x c)] -> [n, (h y), (w x), c] is depth_to_space(x), and so for NCHW."""
    if found := _regrouping(op):
        x, view = found
        for block, layout, split, order in _spreadings(x.shape, op.shape):
            if view == view_of(split, order):
                return op.network.depth_to_space(x, block, layout)
    return None


@rule
def recognize_space_to_depth(op: Reshape) -> Value | None:
    """[n, (h y), (w x), c] -> [n, h, w, (y x c)] is space_to_depth(x), and so for NCHW."""
    if found := _regrouping(op):
        x, view = found
        for block, layout, split, order in _spreadings(op.shape, x.shape):
            if view == view_of(tuple(split[axis] for axis in order), inverse(order)):
                return op.network.space_to_depth(x, block, layout)
    return None


@rule
def batch_to_space_as_depth_to_space(op: BatchToSpaceNd) -> Value | None:
    """batch_to_space_nd(transpose(x[1, h, w, (y x)], [3, 1, 2, 0])) -> depth_to_space(x)."""
    inner, (n, _, _, c) = op.input.producer, op.result.shape
    if not isinstance(inner, Permutation) or inner.order != (3, 1, 2, 0) or op.channels_first:
        return None
    plain = op.block[0] == op.block[1] and not any(map(any, op.crops))
    return op.network.depth_to_space(inner.input, op.block[0]) if plain and n == c == 1 else None


RULES = (
    recognize_channel_shuffle,
    recognize_depth_to_space,
    recognize_space_to_depth,
    batch_to_space_as_depth_to_space,
)
