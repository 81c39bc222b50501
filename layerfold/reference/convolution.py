import numpy as np

from layerfold.dialect import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from layerfold.reference.interpreter import compute
from layerfold.reference.matrix import factors, finish
from layerfold.reference.window import taps
from layerfold.support.signature import Array


@compute.register
def convolution2d(op: Convolution2d, x: Array, w: Array, bias: Array | None = None) -> Array:
    x, w = factors(op, x, w)
    groups = zip(np.split(x, op.groups, axis=3), np.split(w, op.groups), strict=True)
    sums = [
        sum(seen @ filters[:, i, j].T for (i, j), seen in taps(channels, op.window, 0))
        for channels, filters in groups
    ]
    return finish(op, np.concatenate(sums, axis=3), bias)


@compute.register
def depthwise_convolution2d(
    op: DepthwiseConvolution2d, x: Array, w: Array, bias: Array | None = None
) -> Array:
    x, w = factors(op, x, w)
    x = np.repeat(x, op.multiplier, axis=3)
    sums = sum(seen * w[0, i, j] for (i, j), seen in taps(x, op.window, 0))
    return finish(op, np.asarray(sums), bias)


@compute.register
def convolution3d(op: Convolution3d, x: Array, w: Array, bias: Array | None = None) -> Array:
    x, w = factors(op, x, w)
    return finish(op, np.asarray(sum(seen @ w[tap] for tap, seen in taps(x, op.window, 0))), bias)


@compute.register
def transpose_convolution2d(
    op: TransposeConvolution2d, x: Array, w: Array, bias: Array | None = None
) -> Array:
    x, w = factors(op, x, w)
    (top, _), (left, _), (down, across) = *op.padding, op.stride
    batch, height, width, channels = op.channels_last(op.result.shape)
    rows = max(x.shape[1] * down + w.shape[1], top + height)
    columns = max(x.shape[2] * across + w.shape[2], left + width)
    sums = np.zeros((batch, rows, columns, channels))
    for i, j in np.ndindex(w.shape[1:3]):
        sums[:, i::down, j::across][:, : x.shape[1], : x.shape[2]] += x @ w[:, i, j].T
    return finish(op, sums[:, top : top + height, left : left + width], bias)
