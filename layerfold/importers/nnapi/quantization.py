from layerfold.dialect import Cast, Dequantize, Quantize, Value, require
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.nnapi.types import OperandType


@converts("QUANTIZE", "F > Q")
def quantize(node: Node) -> Value:
    return node.compute(Quantize, node.input(0))


@converts("DEQUANTIZE", "T > F", "QC", rank=4)
def dequantize(node: Node) -> Value:
    return node.compute(Dequantize, node.input(0))


@converts("CAST", "A > A")
def conversion(node: Node) -> Value:
    """Integers saturate, as floats do."""
    x, result = node.input(0), node.scope.model.operands[node.operation.outputs[0]]
    types = {node.operand(0).type, result.type}
    is_unsigned = OperandType.TENSOR_QUANT16_ASYMM in types
    require(len(types) == 1 or not is_unsigned, "TENSOR_QUANT16_ASYMM is only cast to itself")
    if x.type.is_integer and node.element.quantization:
        x = node.network.activation(x, "clamp", *node.element.limits)
    return node.compute(Cast, x)
