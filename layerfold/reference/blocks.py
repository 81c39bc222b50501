from itertools import product

import numpy as np

from layerfold.dialect import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


def _phases(image: Array, height: int, width: int) -> list[Array]:
    """For each place in a block, a view of that pixel of every block."""
    return [image[:, y::height, x::width] for y, x in product(range(height), range(width))]


def _woven(x: Array, height: int, width: int, axis: int) -> Array:
    """The image whose phases lie one after another along an `axis` of `x`."""
    parts = np.split(x, height * width, axis)
    image = np.empty(np.multiply(parts[0].shape, (1, height, width, 1)), x.dtype)
    for phase, part in zip(_phases(image, height, width), parts, strict=True):
        phase[...] = part
    return image


@compute.register
def space_to_depth(op: SpaceToDepth, x: Array) -> Array:
    return np.concatenate(_phases(x, op.block, op.block), axis=3)


@compute.register
def depth_to_space(op: DepthToSpace, x: Array) -> Array:
    return _woven(x, op.block, op.block, axis=3)


@compute.register
def space_to_batch_nd(op: SpaceToBatchNd, x: Array) -> Array:
    padded = np.pad(x, [(0, 0), *op.padding, (0, 0)], constant_values=op.input.type.zero_point)
    return np.concatenate(_phases(padded, *op.block), axis=0)


@compute.register
def batch_to_space_nd(op: BatchToSpaceNd, x: Array) -> Array:
    (top, _), (left, _), (_, height, width, _) = *op.crops, op.channels_last(op.result.shape)
    return _woven(x, op.block[0], op.block[1], axis=0)[:, top : top + height, left : left + width]
