from layerfold.dialect import Convolution2d, DepthwiseConvolution2d, Value
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.matrix import factors
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.tflite.window import sliding


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(node: Node) -> Value:
    x, weights, bias = factors(node)
    dilation = node.option("DilationHFactor", 1), node.option("DilationWFactor", 1)
    fields = sliding(node, x, weights.shape[1:3], dilation) | {"dilation": dilation}
    # Groups and the depth multiplier follow from the shapes, which is how LiteRT finds them too.
    if node.operator.name == "CONV_2D":
        groups = max(x.shape[3] // max(weights.shape[-1], 1), 1)
        result = node.compute(Convolution2d, x, weights, bias, groups=groups, **fields)
    else:
        result = node.compute(DepthwiseConvolution2d, x, weights, bias, **fields)
    return with_fused_activation(node, result)
