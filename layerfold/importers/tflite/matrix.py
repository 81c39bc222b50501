from layerfold.dialect import (
    BatchMatMul,
    BlockwiseDequantize,
    Dequantize,
    FullyConnected,
    Reshape,
    Value,
    require,
)
from layerfold.importers.blockwise import multiplied_by_blocks
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.blockwise import packed_weights
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.node import Node, converts


def factors(
    node: Node, *places: int, packed: Value | None = None
) -> tuple[Value, Value, Value | None]:
    """A multiply-accumulate's input, weights and bias: inputs 0 to 2, or those at `places`."""
    first, second, third = places or range(3)
    sums = node.member("QuantizedBiasType", "TensorType").lower()  # It is float32 if it is unset.
    supports(sums in ("float32", "int32", "int64"), f"with a quantized_bias_type of {sums}")
    x = node.number(first)
    weights, bias = packed or node.weights(second, x), node.optional(third)
    supports(node.result_type.quantization or not x.type.quantization, "with an unquantized result")
    if bias and bias.rank != 1:
        bias = node.move(Reshape, bias, [bias.type.size])
    return x, weights, bias


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> Value:
    supports(not node.option("WeightsFormat"), "with shuffled weights")
    x, weights, bias = factors(node, packed=packed_weights(node, 1))
    require(weights.rank == 2 and weights.type.size, "its weights must be a matrix")
    rows = x.type.size // weights.shape[1], weights.shape[1]
    if not node.option("KeepNumDims") and x.shape != rows:
        x = node.move(Reshape, x, rows)
    if isinstance(w := weights.producer, BlockwiseDequantize):
        rounds = bool(node.option("AsymmetricQuantizeInputs"))
        y = multiplied_by_blocks(x, w, bias, rounds)
    else:
        y = node.compute(FullyConnected, x, weights, bias)
    return with_fused_activation(node, y)


@converts("BATCH_MATMUL")
def batch_mat_mul(node: Node) -> Value:
    left, right, flags = node.input(0), node.input(1), (node.option("AdjX"), node.option("AdjY"))
    supports(
        node.result_type.quantization or not left.type.quantization, "with an unquantized result"
    )
    # Only a fully connected layer takes dynamic-range weights, or a scale for each column.
    if right.type.quantization and (left.type.is_float or right.type.axis is not None):
        if right.rank == 2 and not flags[0]:
            return node.compute(FullyConnected, left, right, transpose_weights=bool(flags[1]))
        supports(left.type.is_float, "with batches of weights that are quantized per axis")
        right = node.move(Dequantize, right)
    return node.compute(BatchMatMul, left, right, *map(bool, flags))
