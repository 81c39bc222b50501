"""Transposed convolution, as a convolution that multiplies no inserted zeros."""

from itertools import groupby, product
from typing import Any

import numpy as np

from layerfold.dialect import Quantization, TransposeConvolution2d, Value, rule
from layerfold.support.dimensions import greatest
from layerfold.support.signature import Shape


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
        # A place that lacks the first tap needs one cell of padding to do without.
        is_ragged = op.input.type.is_float and op.weights.shape[axis] % stride > 0
        first = min(cut // stride, max(overhang - is_ragged, 0))
        last = (cut + type.shape[axis] - 1) // stride
        padding.append((overhang - first, greatest(last + 1 - op.input.shape[axis], 0)))
        starts.append(cut - first * stride)
    bias = op.bias and network.concat([op.bias] * (down * across))
    declared: dict[str, Any] = {"dtype": type.dtype, "quantization": type.quantization}
    if op.input.type.is_float:
        deep = _by_own_taps(op, weights, bias, padding)
    else:
        deep = network.convolution2d(op.input, weights, bias, padding=padding, **declared)
    (n, h, w, _), c = deep.shape, type.shape[3]
    blocks = network.transpose(network.reshape(deep, (n, h, w, down, across * c)), (0, 1, 3, 2, 4))
    whole = network.reshape(blocks, (n, h * down, w * across, c))
    return network.slice(whole, (0, *starts, 0), type.shape)


def _by_own_taps(
    op: TransposeConvolution2d, phases: Value, bias: Value | None, padding: list[tuple[int, int]]
) -> Value:
    """Without the zeros that pad `phases`, which would make NaNs of an infinity in other pixels."""
    network, x, size = op.network, op.input, op.result.shape[3]
    _, *taps, depth = phases.shape
    counts = (
        [len(range(place, op.weights.shape[axis], stride)) for place in range(stride)]
        for axis, stride in enumerate(op.stride, 1)
    )
    parts, first = [], 0
    for own, alike in groupby(product(*counts)):
        channels = size * len(list(alike))
        offsets = bias and network.slice(bias, [first], [channels])
        lacking = [whole - count for whole, count in zip(taps, own, strict=True)]
        if all(own):
            kept = _box(phases, (first, *lacking, 0), (channels, *own, depth))
            pairs = [(a - n, b) for (a, b), n in zip(padding, lacking, strict=True)]
            parts.append(network.convolution2d(x, kept, offsets, padding=pairs))
        else:  # The stride is longer than the window, and leaves gaps.
            axes = zip(x.shape[1:3], taps, padding, strict=True)
            shape = x.shape[0], *(n - k + 1 + sum(pair) for n, k, pair in axes), channels
            gap = network.cast(offsets, dtype=x.type.dtype) if offsets else x.like(0)
            parts.append(network.broadcast_to(gap, shape))
        first += channels
    return network.concat(parts, 3) if parts[1:] else parts[0]


def _box(weights: Value, corner: Shape, shape: Shape) -> Value:
    """A slice that takes the scales of its output channels with it."""
    network, quantization = weights.network, weights.type.quantization
    if quantization and quantization.axis is not None:
        own = slice(corner[0], corner[0] + shape[0])
        quantization = Quantization(quantization.scales[own], quantization.zero_points[own], 0)
    return network.cast(
        network.slice(network.cast(weights), corner, shape), quantization=quantization
    )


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
