from typing import Any

from layerfold.dialect import (
    Convolution2d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
    Value,
    require,
)
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.nnapi.types import OperandType
from layerfold.importers.nnapi.window import down_and_across, explicit_padding, implicit_padding


@converts("CONV_2D", "T W S i7 [b [i2 > T | T W S i4 [b [i2 > T", "FQ")
@converts("DEPTHWISE_CONV_2D", "T W S i8 [b [i2 > T | T W S i5 [b [i2 > T", "FQ")
@converts("GROUPED_CONV_2D", "T W S i8 b > T | T W S i5 b > T", "FQ")
def convolution(node: Node) -> Value:
    """After the padding: strides, any multiplier or groups, activation, layout and dilation."""
    more, weights = node.operator != "CONV_2D", node.inputs(1, 3)
    is_implicit = node.count <= 7 + more or node.operand(7 + more).type == OperandType.BOOL
    first = 4 if is_implicit else 7
    stride, activation = down_and_across(node, first, "stride"), first + 2 + more
    dilation = down_and_across(node, activation + 2, "dilation")
    number = node.scalar(first + 2, "multiplier or groups") if more else 1

    def layer(x: Value) -> Value:
        window = x.shape, weights[0].shape[1:3], stride, dilation
        padding = implicit_padding(node, 3, *window) if is_implicit else explicit_padding(node, 3)
        fields = x, *weights, stride, dilation, padding
        if node.operator != "DEPTHWISE_CONV_2D":
            return node.activated(node.compute(Convolution2d, *fields, number), activation)
        y = node.compute(DepthwiseConvolution2d, *fields)
        require(y.shape[3] == x.shape[3] * number, f"its weights lack the multiplier {number}")
        return node.activated(y, activation)

    return node.in_nhwc(activation + 1, layer)


@converts("TRANSPOSE_CONV_2D", "T W S i7 b > T | T W S I i4 b > T", "FQ")
def transpose_convolution(node: Node) -> Value:
    """Implicit padding is that of the convolution from its result back to its input."""
    last, weights = node.count - 1, node.inputs(1, 3)
    stride = down_and_across(node, last - 3, "stride")

    def layer(x: Value) -> Value:
        fields: dict[str, Any] = {}
        if node.count == 11:
            fields["padding"] = explicit_padding(node, 3)
        else:
            shape = tuple(node.integers(3, "output shape"))
            shape = (*shape[:1], *shape[2:], *shape[1:2]) if node.scalar(last, "layout") else shape
            fields["padding"] = implicit_padding(node, 4, shape, weights[0].shape[1:3], stride)
            fields["output_size"] = shape[1:3]
        y = node.compute(TransposeConvolution2d, x, *weights, stride, **fields)
        return node.activated(y, last - 1)

    return node.in_nhwc(last, layer)
