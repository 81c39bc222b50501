from layerfold.dialect import Value, require
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.types import FLOAT32
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import cast, reshaped


def multiplied(
    node: Node, a: Value, b: Value, bias: Value | None = None, by_rows: bool = False
) -> Value:
    """numpy's `a @ b + bias`. With `by_rows`, the matrix `b` is transposed first."""
    network, shape = node.network, None
    require(a.rank and b.rank, "it cannot multiply a scalar")
    if b.rank == 1:
        shape, b = a.shape[:-1], reshaped(b, (b.shape[0], 1))
    if not a.type.size or not b.type.size:
        batch = broadcast(a.shape[:-2], b.shape[:-2])
        y = node.full((*batch, *a.shape[-2:-1], b.shape[-2 if by_rows else -1]), 0, a.type.dtype)
    elif b.rank == 2 and a.type.is_float and node.evaluator.is_known(b):
        own = bias if bias and bias.shape == (b.shape[not by_rows],) else None
        y, bias = network.fully_connected(a, b, own, by_rows), None if own else bias
    else:
        rows = a if a.rank > 1 else reshaped(a, (1, *a.shape))
        y = network.batch_mat_mul(rows, b, transpose_right=by_rows)
        y = y if a.rank > 1 else reshaped(y, (*y.shape[:-2], y.shape[-1]))
    y = y if shape is None else reshaped(y, shape)
    return y + bias if bias else y


@converts("MatMul")
def matmul(node: Node) -> Value:
    return multiplied(node, node.input(0), node.input(1))


def general(node: Node, a: Value, b: Value, c: Value | None) -> Value:
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if node.attribute("transA") and a.rank > 1:
        a = node.network.transpose(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))

    def scaled(x: Value, factor: float) -> Value:
        is_exact = x.type.is_float or factor.is_integer()
        return x if factor == 1 else (x if is_exact else cast(x, FLOAT32)) * factor

    c, by_rows = scaled(c, beta) if c and beta else None, bool(node.attribute("transB"))
    if alpha == 1 and (not c or c.type.dtype == a.type.dtype):
        return multiplied(node, a, b, c, by_rows)
    y = scaled(multiplied(node, a, b, by_rows=by_rows), alpha)
    if c:
        y = y + c if y.type.dtype == c.type.dtype else cast(y, FLOAT32) + cast(c, FLOAT32)
    return cast(y, a.type.dtype)


@converts("Gemm")
def gemm(node: Node) -> Value:
    return general(node, node.input(0), node.input(1), node.optional(2))
