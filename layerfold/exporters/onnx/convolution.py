"""Convolution and pooling, whose padding ONNX takes only as numbers or as "same"."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerfold.dialect import (
    Convolution,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    MultiplyAccumulate,
    Pooling,
    Slide,
    Spatial,
    TransposeConvolution2d,
    Value,
    rule,
)
from layerfold.dialect.types import INT32
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.matrix import zero_points
from layerfold.exporters.onnx.weights import permuted
from layerfold.support.dimensions import greatest, is_at_least, is_open
from layerfold.support.integers import ceil_div


def has_operator(op: MultiplyAccumulate) -> bool:
    return not (isinstance(op, TransposeConvolution2d) and op.gives_sums)


def _is_same(axis: Slide) -> bool:
    total = greatest((axis.extent - 1) // axis.stride * axis.stride + axis.span - axis.extent, 0)
    is_plain = axis.dilation == 1 and axis.stride <= axis.size and not axis.ceil
    return is_plain and (axis.before, axis.after) == (total // 2, total - total // 2)


def _geometry(window: Sequence[Slide]) -> dict[str, Any] | None:
    fields = {"kernel_shape": [a.size for a in window], "strides": [a.stride for a in window]}
    if not is_open(pads := [a.before for a in window] + [a.after for a in window]):
        return fields | {"pads": pads}
    return fields | {"auto_pad": "SAME_UPPER"} if all(map(_is_same, window)) else None


def _padded(op: Spatial, x: Value, pairs: Sequence[tuple[int, int]]) -> Value:
    padding = [(0, 0), *pairs]
    padding.insert(1 if op.channels_first else len(padding), (0, 0))
    return op.network.pad(x, padding)


@rule
def pad_before_convolution(op: Convolution) -> Value | None:
    """convolution(x, open padding) -> convolution(pad(x))."""
    if _geometry(op.window):
        return None
    none = [(0, 0)] * len(op.padding)
    return op.network.rebuild(op, input=_padded(op, op.input, op.padding), padding=none).result


@write.register
def convolution(op: Convolution, graph: Graph, x: Edge, w: Edge, *bias: Edge) -> Edge:
    groups = op.groups if isinstance(op, Convolution2d) else 1
    if isinstance(op, DepthwiseConvolution2d):
        w, groups = permuted(graph, op.weights, (3, 0, 1, 2)), int(op.image[3])
    elif isinstance(op, Convolution3d):
        w = permuted(graph, op.weights, (4, 3, 0, 1, 2))
    fields = {"group": groups, "dilations": op.dilation, **(_geometry(op.window) or {})}
    if not op.gives_sums:
        return x.apply("Conv", w, *bias, **fields)
    zero, points = zero_points(op, graph)[0], op.weights.type.zero_points
    channels, first = (-1, *[1] * len(op.stride)), points.flat[0]
    y = x.apply("ConvInteger", w, zero, w.like(first), dtype=INT32, **fields)
    if (points != first).any():  # ONNX Runtime takes only one for the weights.
        shape = (points.size, op.image[-1] // groups, *op.taps)
        totals = x.apply("ConvInteger", w.like(np.ones(shape)), zero, dtype=INT32, **fields)
        y -= totals * (points - first).reshape(channels)
    return y + bias[0].reshaped(channels) if bias else y


def _far_cuts(op: TransposeConvolution2d) -> list[int]:
    """What is cut off the end of each axis, or added if it is negative."""
    sizes = op.image[1:3], op.filters[1:3], op.channels_last(op.result.shape)[1:3]
    axes = zip(*sizes, op.stride, op.padding, strict=True)
    return [(n - 1) * stride + taps - cut - size for n, taps, size, stride, (cut, _) in axes]


@rule
def slice_after_transpose_convolution(op: TransposeConvolution2d) -> Value | None:
    """transpose_convolution2d(x) -> slice(transpose_convolution2d(pad(x))), for any far edge."""
    pairs = list(zip(_far_cuts(op), op.stride, strict=True))
    if not is_open(pairs) and all(-cut < stride for cut, stride in pairs):
        return None
    x = _padded(op, op.input, [(0, ceil_div(greatest(-cut, 0), stride)) for cut, stride in pairs])
    whole = op.network.rebuild(op, input=x, padding=[(0, 0)] * 2, output_size=()).result
    corner = op.laid_out((0, *(cut for cut, _ in op.padding), 0))
    return op.network.slice(whole, corner, op.result.shape)


@write.register
def transpose_convolution(
    op: TransposeConvolution2d, graph: Graph, x: Edge, w: Edge, *bias: Edge
) -> Edge:
    cuts = _far_cuts(op)
    return x.apply(
        "ConvTranspose",
        permuted(graph, op.weights, (1, 0, 2, 3)),
        *bias,
        strides=op.stride,
        pads=[cut for cut, _ in op.padding] + [max(cut, 0) for cut in cuts],
        output_padding=[max(-cut, 0) for cut in cuts],
    )


@write.register
def pooling(op: Pooling, graph: Graph, x: Edge) -> Edge:
    return _pooled(op, x * x).apply("Sqrt") if op.function == "l2" else _pooled(op, x)


def _drops_a_window(axis: Slide) -> bool:
    """Rounding up would start one in the far padding. ONNX's shape inference counts that."""
    room = axis.before + axis.extent + axis.after - axis.span
    return axis.ceil and not is_open(room) and axis.outputs <= ceil_div(room, axis.stride)


def _strays(axis: Slide) -> bool:
    """Whether a window may lie wholly in the padding, which ONNX Runtime refuses."""
    return _drops_a_window(axis) or is_at_least(greatest(axis.before, axis.after), axis.size)


@rule
def pool_only_the_image(op: Pooling) -> Value | None:
    """pooling(x) -> pad(pooling(slice(x))), without the windows that see only padding."""
    if op.is_open or not any(map(_strays, op.window)):
        return None
    network, cuts, padding, zeros = op.network, [], [], []
    for axis in op.window:
        first = max((axis.before - axis.size) // axis.stride + 1, 0)
        stop = min(ceil_div(axis.before + axis.extent, axis.stride), axis.outputs)
        before = axis.before - first * axis.stride
        after = max((stop - 1) * axis.stride + axis.size - axis.before - axis.extent, 0)
        if first >= stop or (op.count_padding and op.function != "max" and after > axis.after):
            return None
        cuts.append(max(-before, 0))
        padding.append((max(before, 0), after))
        zeros.append((first, axis.outputs - stop))
    x, corner = op.input, op.laid_out((0, *cuts, 0))
    x = network.slice(x, corner, [size - cut for size, cut in zip(x.shape, corner, strict=True)])
    stride = [axis.stride for axis in op.window]
    y = network.rebuild(op, input=x, stride=stride, padding=padding, ceil=False).result
    return _padded(op, y, zeros)


def _pooled(op: Pooling, x: Edge) -> Edge:
    if not (fields := _geometry(op.window)) or any(map(_strays, op.window)):
        return _pooled_after_padding(op, x)
    fields["ceil_mode"] = int(op.ceil)
    if op.function == "max":
        return x.apply("MaxPool", **fields)
    return x.apply("AveragePool", count_include_pad=int(op.count_padding), **fields)


def _pooled_after_padding(op: Pooling, x: Edge) -> Edge:
    """The same pool of ones tells how many cells of each window count."""
    window, operator = op.window, "MaxPool" if op.function == "max" else "AveragePool"

    def pooled(cells: Edge, value: float, is_padded: bool = False) -> Edge:
        before = [0 if is_padded else a.before for a in window]
        after = [a.reach - a.extent - a.before - a.after * is_padded for a in window]
        cells = cells.apply("Pad", [0, 0, *before, 0, 0, *after], value)
        return cells.apply(operator, kernel_shape=op.size, strides=[a.stride for a in window])

    is_padded = op.count_padding and op.function != "max"
    extents = [a.extent + (a.before + a.after) * is_padded for a in window]
    shares = pooled(x.like(1).apply("Expand", [1, 1, *extents]), 0, is_padded)
    y = pooled(x, -math.inf) if op.function == "max" else pooled(x, 0) / shares
    return (shares > 0).where(y, 0)


RULES = (pad_before_convolution, pool_only_the_image, slice_after_transpose_convolution)
