from layerfold.dialect import BatchMatMul, FullyConnected, Value, require
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.values import reshaped


@converts("FULLY_CONNECTED", "T W S i > T", "FQ", rank=4)
def fully_connected(node: Node) -> Value:
    x, weights, bias = node.inputs(0, 3)
    require(weights.rank == 2 and weights.type.size, "its weights must be a matrix")
    rows = reshaped(x, (x.type.size // weights.shape[1], weights.shape[1]))
    return node.activated(node.compute(FullyConnected, rows, weights, bias), 3)


@converts("BATCH_MATMUL", "T T [b2 > T", "FQI", rank=4)
def batch_mat_mul(node: Node) -> Value:
    flags = (node.scalar(place, "flags", False) for place in (2, 3))
    return node.compute(BatchMatMul, *node.inputs(0, 2), *flags)
