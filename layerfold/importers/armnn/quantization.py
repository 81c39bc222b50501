from layerfold.dialect import Cast, Value
from layerfold.dialect.types import CODES, FLOAT32
from layerfold.importers.armnn.node import Node, converts
from layerfold.importers.values import cast, plain

# The float before 0.5, which would itself round up to 1 if 0.5 were added to it.
_BELOW_HALF = 0.5 - 2**-25


@converts("Quantize", "Dequantize")
def requantize(node: Node) -> Value:
    return node.encoded(node.x)


@converts("Cast")
def cast_layer(node: Node) -> Value:
    """To 8 or 16 bits, CpuRef goes through floats, rounds halves away from zero and saturates."""
    x, dtype = node.x, node.result().dtype
    if dtype in CODES and x.type.dtype != dtype:
        numbers = cast(plain(x), FLOAT32)
        if x.type.is_float:
            numbers += node.network.elementwise_unary(numbers, "sign") * _BELOW_HALF
        x = numbers
    return node.compute(Cast, x)
