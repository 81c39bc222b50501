from dataclasses import replace

from layerfold.dialect import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
    Value,
    require,
)
from layerfold.importers.armnn.matrix import accumulated, has_stored_weights, weights_of
from layerfold.importers.armnn.node import Node, constant, converts, elements
from layerfold.importers.armnn.window import window


@converts("Convolution2d")
def convolution2d(node: Node) -> Value:
    return accumulated(node, Convolution2d, node.input(0), weights_of(node), 0, **window(node))


@converts("Convolution3d")
def convolution3d(node: Node) -> Value:
    return accumulated(node, Convolution3d, node.input(0), weights_of(node), 4, **window(node))


@converts("DepthwiseConvolution2d")
def depthwise_convolution2d(node: Node) -> Value:
    is_old = node.graph.graph.has_old_depthwise and has_stored_weights(node)
    weights = _old_depthwise_weights(node) if is_old else weights_of(node)
    return accumulated(node, DepthwiseConvolution2d, node.input(0), weights, 3, **window(node))


def _old_depthwise_weights(node: Node) -> Value:
    """From `[M, I, H, W]`. Their scales go by output channel, whatever axis they name."""
    data = elements(stored := node.stored("weights"))
    require(data.ndim == 4, f"its weights must have 4 axes, not {data.ndim}")
    shape = 1, *data.shape[2:], data.shape[0] * data.shape[1]
    words = data.transpose(2, 3, 1, 0).ravel()
    return constant(node.network, replace(stored, shape=shape, axis=3, words=words))


@converts("TransposeConvolution2d")
def transpose_convolution2d(node: Node) -> Value:
    """The file leaves out the descriptor's OutputShape, but the result has it too."""
    fields, shape = window(node), node.result_shape or ()
    size = shape[2:] if fields["layout"] == "nchw" else shape[1:-1]
    operands = node.input(0), weights_of(node)
    return accumulated(node, TransposeConvolution2d, *operands, 0, output_size=size, **fields)
