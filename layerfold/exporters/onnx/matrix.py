import math

from layerfold.dialect import (
    BatchMatMul,
    Dequantize,
    FullyConnected,
    MultiplyAccumulate,
    Recurrence,
    Value,
    rule,
)
from layerfold.dialect.types import INT32
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.quantization import scale_and_zero_point
from layerfold.exporters.onnx.weights import permuted


def zero_points(op: MultiplyAccumulate, graph: Graph) -> list[Edge]:
    return [scale_and_zero_point(graph, x.type)[1] for x in (op.input, op.weights)]


@rule
def rows_for_gemm(op: FullyConnected) -> Value | None:
    """fully_connected(x, 8-bit weights) -> reshape(fully_connected(x as a matrix)).

    For such weights in a MatMul, ONNX Runtime would round floats or int16 codes to 8 bits.
    """
    is_kept = op.gives_sums or isinstance(op.result.sole_user, Recurrence)
    if op.input.rank == 2 or not op.weights.type.quantization or is_kept:
        return None
    *leading, depth = op.input.shape
    rows = op.network.reshape(op.input, (math.prod(leading), depth))
    return op.network.reshape(op.network.rebuild(op, input=rows).result, op.result.shape)


@write.register
def fully_connected(op: FullyConnected, graph: Graph, x: Edge, w: Edge, *bias: Edge) -> Edge:
    is_narrow = isinstance(op.weights.producer, Dequantize)
    if op.input.rank == 2 and (bias or is_narrow) and not op.gives_sums:
        w = permuted(graph, op.weights, (0, 1) if op.transpose_weights else (1, 0))
        return x.apply("Gemm", w, *bias, transB=1)
    w = permuted(graph, op.weights, (1, 0) if op.transpose_weights else (0, 1))
    if op.gives_sums:
        y = x.apply("MatMulInteger", w, *zero_points(op, graph), dtype=INT32)
    else:
        y = x.apply("MatMul", w)
    return y + bias[0] if bias else y


@write.register
def batch_mat_mul(op: BatchMatMul, graph: Graph, *operands: Edge) -> Edge:
    left, right = (
        permuted(graph, x, (*perm[:-2], perm[-1], perm[-2]) if is_transposed else perm)
        for (x, is_transposed, _), perm in zip(op.sides, op.perms, strict=False)
    )
    return left.apply("MatMul", right).transposed(op.perms[2])
