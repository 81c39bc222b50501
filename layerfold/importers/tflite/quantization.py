from layerfold.dialect import Cast, Dequantize, Quantize, Value
from layerfold.importers.tflite.node import Node, converts, relabelled, tensor_type


def _source(node: Node) -> Value:
    """These operators are the only ones for which int32 can be quantized."""
    x = node.input(0)
    if x.type.is_integer:
        return relabelled(x, tensor_type(node.tensor(0), x.shape, wide=True), node.name)
    return x


@converts("QUANTIZE")
def quantize(node: Node) -> Value:
    dtype = node.result_type.dtype
    quantization = tensor_type(node.operator.outputs[0], wide=True).quantization
    return node.move(Quantize, _source(node), dtype=dtype, quantization=quantization)


@converts("DEQUANTIZE")
def dequantize(node: Node) -> Value:
    return node.compute(Dequantize, _source(node))


@converts("CAST")
def cast(node: Node) -> Value:
    return node.compute(Cast, node.input(0))
