from collections.abc import Sequence
from typing import Any

from layerfold.dialect import Slide, Span, Value, require
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.window import (
    as_image,
    explicit_padding,
    fields_of,
    per_axis,
    shared_out,
    window_of,
)
from layerfold.importers.refusals import supports
from layerfold.importers.values import along, parts, reshaped
from layerfold.support.dimensions import greatest, least


def convolved(
    x: Value, w: Value, bias: Value | None, window: Sequence[Slide], groups: int, **declared: Any
) -> Value:
    """With the channels second, in one to three dimensions."""
    network, rank = x.network, x.rank
    supports(rank <= 5, "in over three dimensions")
    require(groups > 0 and w.shape[0] % groups == 0, "groups must divide the outputs")
    fields: dict[str, Any] = fields_of(window) | declared
    fields["dilation"] = [1] * (rank == 3) + [axis.dilation for axis in window]
    x, w = as_image(x), as_image(w)
    if rank == 5:
        w = network.transpose(w, (2, 3, 4, 1, 0))
        biases = parts(bias, groups) if bias else [None] * groups
        operands = zip(parts(x, groups, 1), parts(w, groups, 4), biases, strict=True)
        results = [network.convolution3d(*each, layout="ncdhw", **fields) for each in operands]
        return network.concat(results, 1)
    if 1 < groups == x.shape[1] and w.shape[1] == 1:
        w = network.transpose(w, (1, 2, 3, 0))
        y = network.depthwise_convolution2d(x, w, bias, layout="nchw", **fields)
    else:
        y = network.convolution2d(x, w, bias, groups=groups, layout="nchw", **fields)
    return reshaped(y, (*y.shape[:2], *y.shape[2 - rank :]))


def convolve(node: Node, x: Value, w: Value, bias: Value | None, **declared: Any) -> Value:
    window = window_of(node, x, w.shape[2:])
    return convolved(x, w, bias, window, node.attribute("group", 1), **declared)


@converts("Conv")
def convolution(node: Node) -> Value:
    return convolve(node, node.input(0), node.input(1), node.optional(2))


@converts("ConvTranspose")
def transpose_convolution(node: Node) -> Value:
    x, w, bias, network = node.input(0), node.input(1), node.optional(2), node.network
    count, groups = x.rank - 2, node.attribute("group")
    stride, dilation = (per_axis(node, name, count) for name in ("strides", "dilations"))
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilation, strict=True)]
    whole = [(n - 1) * s + k for n, s, k in zip(x.shape[2:], stride, spans, strict=True)]
    cuts, sizes = _cut(node, x, stride, whole)
    if count < 3 and groups == max(dilation) == 1 and min(cuts) >= 0:
        one = [1] * (count == 1)
        w = network.transpose(as_image(w), (1, 0, 2, 3))
        fields = one + stride, [(cut, 0) for cut in [0] * len(one) + cuts], one + sizes, "nchw"
        y = network.transpose_convolution2d(as_image(x), w, bias, *fields)
        return reshaped(y, (*y.shape[:2], *sizes))
    # Otherwise it is a plain convolution, by the mirrored weights, of the input spread out.
    window = []
    for axis, (s, d, span, cut, size) in enumerate(
        zip(stride, dilation, spans, cuts, sizes, strict=True), 2
    ):
        x, before = _spread(x, axis, s), span - 1 - cut
        after = size + span - 1 - before - x.shape[axis]
        x = along(x, axis, Span(max(-before, 0), x.shape[axis] + min(before, 0) + least(after, 0)))
        window.append(Slide(x.shape[axis], w.shape[axis], 1, d, max(before, 0), greatest(after, 0)))
    inputs, outputs, *taps = w.shape
    w = reshaped(
        network.reverse_v2(w, range(2, w.rank)), (groups, inputs // groups, outputs, *taps)
    )
    w = network.transpose(w, (0, 2, 1, *range(3, w.rank)))
    return convolved(
        x, reshaped(w, (groups * outputs, inputs // groups, *taps)), bias, window, groups
    )


def _cut(node: Node, x: Value, stride: list[int], whole: list[int]) -> tuple[list[int], list[int]]:
    """What is cut off the start of each axis of the `whole` result, and the size that is left."""
    count, mode = len(whole), node.attribute("auto_pad")
    whole = [
        n + more for n, more in zip(whole, per_axis(node, "output_padding", count, 0), strict=True)
    ]
    sizes = list(node.attribute("output_shape", ())[-count:])
    if mode.startswith("SAME") and not sizes:
        sizes = [least(n * s, most) for n, s, most in zip(x.shape[2:], stride, whole, strict=True)]
    if sizes:
        return [
            shared_out(greatest(n - size, 0), node)[0] for n, size in zip(whole, sizes, strict=True)
        ], sizes
    padding = explicit_padding(node, count)
    return [cut for cut, _ in padding], [
        n - sum(pair) for n, pair in zip(whole, padding, strict=True)
    ]


def _spread(x: Value, axis: int, stride: int) -> Value:
    """With `stride - 1` zeros after each element along `axis`."""
    if stride == 1:
        return x
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    padding = [(0, (stride - 1) * (each == axis + 1)) for each in range(x.rank + 1)]
    padded = x.network.pad(reshaped(x, (*before, size, 1, *after)), padding)
    return reshaped(padded, (*before, size * stride, *after))
