import numpy as np

from layerfold.dialect import Convolution2d, DepthwiseConvolution2d
from layerfold.reference.interpreter import compute
from layerfold.reference.matrix import factors, finish
from layerfold.reference.window import taps
from layerfold.signature import Array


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
