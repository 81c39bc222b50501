"""Rules that spell composite layers out in a small core, so that the lowerings stay small."""

from layerfold.dialect import (
    BatchToSpaceNd,
    DepthToSpace,
    Op,
    SpaceToBatchNd,
    SpaceToDepth,
    Splitter,
    Stack,
    Value,
    rule,
)
from layerfold.signature import Shape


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


RULES = (
    splitter_as_slices,
    stack_as_concat,
    space_to_depth_as_transpose,
    depth_to_space_as_transpose,
    space_to_batch_as_transpose,
    batch_to_space_as_transpose,
)
