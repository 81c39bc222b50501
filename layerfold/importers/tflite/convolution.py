import numpy as np

from layerfold.dialect import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    Slice,
    TransposeConvolution2d,
    Value,
    require,
)
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.flatbuffer import custom
from layerfold.importers.tflite.matrix import factors
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.tflite.window import explicit, sliding
from layerfold.support.dimensions import is_open


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(node: Node) -> Value:
    x, weights, bias = factors(node)
    dilation = node.option("DilationHFactor", 1), node.option("DilationWFactor", 1)
    fields = sliding(node, x.shape, weights.shape[1:3], dilation) | {"dilation": dilation}
    # Groups and the depth multiplier follow from the shapes, which is how LiteRT finds them too.
    if node.operator.name == "CONV_2D":
        groups = max(x.shape[3] // max(weights.shape[-1], 1), 1)
        result = node.compute(Convolution2d, x, weights, bias, groups=groups, **fields)
    else:
        result = node.compute(DepthwiseConvolution2d, x, weights, bias, **fields)
    return with_fused_activation(node, result)


@converts("CONV_3D")
def convolution3d(node: Node) -> Value:
    x, weights, bias = factors(node)
    dilation = [node.option(f"Dilation{axis}Factor", 1) for axis in "DHW"]
    fields = sliding(node, x.shape, weights.shape[:3], dilation) | {"dilation": dilation}
    return with_fused_activation(node, node.compute(Convolution3d, x, weights, bias, **fields))


@converts("TRANSPOSE_CONV")
def transpose_convolution(node: Node) -> Value:
    """Its padding is that of the convolution from its result back to its input."""
    (x, weights, bias), shape = factors(node, 2, 1, 3), tuple(node.sizes(0, "output shape"))
    fields, size = sliding(node, shape, weights.shape[1:3]), shape[1:3]
    if not is_open(fields["padding"]):
        y = node.compute(TransposeConvolution2d, x, weights, bias, output_size=size, **fields)
        return with_fused_activation(node, y)
    # The layer's own padding is a number, so an open one is cut off afterwards.
    (top, _), (left, _) = fields.pop("padding")
    whole = size[0] + top, size[1] + left
    y = node.compute(TransposeConvolution2d, x, weights, bias, output_size=whole, **fields)
    y = node.move(Slice, y, (0, top, left, 0), (y.shape[0], *size, y.shape[3]))
    return with_fused_activation(node, y)


@converts(custom("Convolution2DTransposeBias"))
def mediapipe_transpose_convolution(node: Node) -> Value:
    """Its options are three int32: 1 for SAME, and the strides across and down."""
    (x, weights, bias), raw = factors(node), node.operator.custom_options
    require(len(raw) >= 12 and x.rank == weights.rank == 4, "it needs its options, and NHWC")
    padding, across, down = np.frombuffer(raw, "<i4", 3).tolist()
    axes = zip(x.shape[1:3], weights.shape[1:3], (down, across), strict=True)
    size = [n * step if padding == 1 else (n - 1) * step + taps for n, taps, step in axes]
    fields = explicit((1, *size, 1), weights.shape[1:3], (down, across), (1, 1), padding == 1)
    return node.compute(TransposeConvolution2d, x, weights, bias, output_size=size, **fields)
