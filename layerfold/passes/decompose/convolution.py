"""Transposed convolution, as a convolution that multiplies no inserted zeros."""

import numpy as np

from layerfold.dialect import Quantization, TransposeConvolution2d, Value, rule


@rule
def transpose_convolution_as_convolution(op: TransposeConvolution2d) -> Value:
    """Each place in a block of `stride` pixels has taps of its own, and becomes a set of channels:

    transpose_convolution2d(x, w) -> slice(depth_to_space(convolution2d(x, phases(w))))
    """
    network, type, (down, across) = op.network, op.result.type, op.stride
    weights = _phases(op.weights, down, across)
    padding, starts = [], []
    for axis, (stride, (cut, _)) in enumerate(zip(op.stride, op.padding, strict=True), 1):
        overhang = weights.shape[axis] - 1
        first, last = min(cut // stride, overhang), (cut + type.shape[axis] - 1) // stride
        padding.append((overhang - first, max(last + 1 - op.input.shape[axis], 0)))
        starts.append(cut - first * stride)
    bias = op.bias and network.concat([op.bias] * (down * across))
    declared = {"dtype": type.dtype, "quantization": type.quantization}
    deep = network.convolution2d(op.input, weights, bias, padding=padding, **declared)
    (n, h, w, _), c = deep.shape, type.shape[3]
    blocks = network.transpose(network.reshape(deep, (n, h, w, down, across * c)), (0, 1, 3, 2, 4))
    whole = network.reshape(blocks, (n, h * down, w * across, c))
    return network.slice(whole, (0, *starts, 0), type.shape)


def _phases(weights: Value, down: int, across: int) -> Value:
    """[o, (i y), (j x), c] -> [(y x o), reversed i, reversed j, c], padded to whole blocks."""
    network, type = weights.network, weights.type
    plain = network.cast(weights)
    for axis, stride in (1, down), (2, across):
        shape = [-size % stride if each == axis else size for each, size in enumerate(plain.shape)]
        plain = network.concat([plain, plain.like(np.broadcast_to(type.zero_points, shape))], axis)
    outputs, height, width, depth = plain.shape
    taps = height // down, width // across
    split = network.reshape(plain, (outputs, taps[0], down, taps[1], across, depth))
    ordered = network.transpose(network.reverse_v2(split, (1, 3)), (2, 4, 0, 1, 3, 5))
    phases = network.reshape(ordered, (down * across * outputs, *taps, depth))
    if (quantization := type.quantization) and type.axis is not None:
        count = down * across
        quantization = Quantization(
            quantization.scales * count, quantization.zero_points * count, 0
        )
    return network.cast(phases, quantization=quantization)


RULES = (transpose_convolution_as_convolution,)
