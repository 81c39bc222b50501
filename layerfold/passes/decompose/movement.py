"""Layers that move elements, as slices, reshapes, transposes and broadcasts."""

import math

from layerfold.dialect import (
    BatchToSpaceNd,
    ChannelShuffle,
    DepthToSpace,
    Op,
    ReverseV2,
    SpaceToBatchNd,
    SpaceToDepth,
    Splitter,
    Stack,
    Tile,
    Value,
    rule,
)
from layerfold.support.signature import Shape


@rule
def splitter_as_slices(op: Splitter) -> list[Value]:
    """splitter(x) -> slice(x), slice(x), ..."""
    return [op.network.slice(op.input, *box) for box in zip(op.origins, op.sizes, strict=True)]


@rule
def stack_as_concat(op: Stack) -> Value:
    """stack(x, y, ...) -> concat(reshape(x), reshape(y), ...)."""
    axis, shape = op.result.type.normalize(op.axis), op.inputs[0].shape
    parts = [op.network.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in op.inputs]
    return op.network.concat(parts, axis)


def _regrouped(op: Op, x: Value, split: Shape, perm: Shape, merged: Shape) -> Value:
    return op.network.reshape(op.network.transpose(op.network.reshape(x, split), perm), merged)


@rule
def space_to_depth_as_transpose(op: SpaceToDepth) -> Value:
    """[n, (h y), (w x), c] -> [n, h, w, (y x c)]."""
    (n, h, w, _), b, c = op.result.shape, op.block, op.input.shape[3]
    return _regrouped(op, op.input, (n, h, b, w, b, c), (0, 1, 3, 2, 4, 5), op.result.shape)


@rule
def depth_to_space_as_transpose(op: DepthToSpace) -> Value:
    """[n, h, w, (y x c)] -> [n, (h y), (w x), c]."""
    (n, h, w, _), b, c = op.input.shape, op.block, op.result.shape[3]
    return _regrouped(op, op.input, (n, h, w, b, b, c), (0, 1, 3, 2, 4, 5), op.result.shape)


@rule
def space_to_batch_as_transpose(op: SpaceToBatchNd) -> Value:
    """pad, then [n, (h y), (w x), c] -> [(y x n), h, w, c]."""
    (_, h, w, c), (y, x), n = op.result.shape, op.block, op.input.shape[0]
    padded = op.network.pad(op.input, [(0, 0), *op.padding, (0, 0)])
    return _regrouped(op, padded, (n, h, y, w, x, c), (2, 4, 0, 1, 3, 5), op.result.shape)


@rule
def batch_to_space_as_transpose(op: BatchToSpaceNd) -> Value:
    """[(y x n), h, w, c] -> [n, (h y), (w x), c], then slice."""
    (_, h, w, c), (y, x), n = op.input.shape, op.block, op.result.shape[0]
    whole = _regrouped(op, op.input, (y, x, n, h, w, c), (2, 3, 0, 4, 1, 5), (n, h * y, w * x, c))
    return op.network.slice(whole, (0, op.crops[0][0], op.crops[1][0], 0), op.result.shape)


@rule
def channel_shuffle_as_transpose(op: ChannelShuffle) -> Value:
    """[..., (g c), ...] -> [..., (c g), ...]."""
    shape, axis = op.input.shape, op.input.type.normalize(op.axis)
    split = (
        math.prod(shape[:axis]),
        op.groups,
        shape[axis] // op.groups,
        math.prod(shape[axis + 1 :]),
    )
    return _regrouped(op, op.input, split, (0, 2, 1, 3), shape)


@rule
def reverse_as_strided_slice(op: ReverseV2) -> Value:
    """reverse_v2(x) -> x[::-1]."""
    axes, rank = op.input.type.distinct_axes(op.axes), op.input.rank
    stride, everything = [-1 if axis in axes else 1 for axis in range(rank)], 2**rank - 1
    return op.network.strided_slice(
        op.input, [0] * rank, [0] * rank, stride, everything, everything
    )


@rule
def tile_as_broadcast(op: Tile) -> Value:
    """[a, b] -> [1, a, 1, b] -> [m, a, n, b] -> [(m a), (n b)]."""
    network, pairs = op.network, list(zip(op.multiples, op.input.shape, strict=True))
    spaced = network.reshape(op.input, [n for _, size in pairs for n in (1, size)])
    repeated = network.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return network.reshape(repeated, op.result.shape)


RULES = (
    channel_shuffle_as_transpose,
    reverse_as_strided_slice,
    tile_as_broadcast,
    splitter_as_slices,
    stack_as_concat,
    space_to_depth_as_transpose,
    depth_to_space_as_transpose,
    space_to_batch_as_transpose,
    batch_to_space_as_transpose,
)
