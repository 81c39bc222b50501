from layerfold.dialect import FullyConnected, Reshape, Value, require
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.node import Node, converts, supports


def factors(node: Node) -> tuple[Value, Value, Value | None]:
    """The input, the weights and the bias of a multiply-accumulate."""
    x, weights = node.number(0), node.number(1)
    supports(x.type.quantization or not weights.type.quantization, "with dynamic-range weights")
    supports(node.result_type.quantization or not x.type.quantization, "with an unquantized result")
    bias = node.input(2) if node.has(2) else None
    if bias and bias.rank != 1:
        bias = node.move(Reshape, bias, [bias.type.size])
    return x, weights, bias


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> Value:
    supports(not node.option("WeightsFormat"), "with shuffled weights")
    x, weights, bias = factors(node)
    require(weights.rank == 2 and weights.type.size, "its weights must be a matrix")
    rows = x.type.size // weights.shape[1], weights.shape[1]
    if not node.option("KeepNumDims") and x.shape != rows:
        x = node.move(Reshape, x, rows)
    return with_fused_activation(node, node.compute(FullyConnected, x, weights, bias))
