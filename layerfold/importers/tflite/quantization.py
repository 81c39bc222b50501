import numpy as np

from layerfold.dialect import Constant, Dequantize, Quantize, Value, constant_value
from layerfold.importers.tflite.node import Node, converts
from layerfold.reference.numerics import to_real


@converts("QUANTIZE")
def quantize(node: Node) -> Value:
    return node.compute(Quantize, node.number(0))


@converts("DEQUANTIZE")
def dequantize(node: Node) -> Value:
    """Of a constant, this is how a file stores float weights in less space."""
    tensor = node.tensor(0)
    if tensor.type == "float16" and tensor.data is not None:
        return node.move(Constant, tensor.data.astype(np.float32))
    x = node.number(0)
    if (codes := constant_value(x)) is not None:
        return node.move(Constant, to_real(codes, x.type))
    return node.move(Dequantize, x)
