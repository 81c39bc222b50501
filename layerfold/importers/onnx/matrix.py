import math

from layerfold.dialect import Value, require
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.types import FLOAT32
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.refusals import supports
from layerfold.importers.values import along, cast, reshaped

# Each row adds some twenty layers.
_LARGEST_DETERMINANT = 32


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


@converts("Det")
def determinant(node: Node) -> Value:
    """Gaussian elimination, spelled out. Each step takes the row with the largest first element."""
    x, network = node.input(0), node.network
    *batch, size, columns = x.shape
    require(int(size) == int(columns), f"it needs square matrices, not {x.type}")
    supports(size <= _LARGEST_DETERMINANT, f"of over {_LARGEST_DETERMINANT} rows")
    count = math.prod(batch)
    x, product = reshaped(x, (count, size, size)), node.full((count, 1, 1), 1, FLOAT32)

    def where(a: Value, operation: str, b: Value | int, chosen: Value, otherwise: Value) -> Value:
        return network.select(network.comparison(a, a.like(b), operation), chosen, otherwise)

    for left in reversed(range(size)):
        heights = network.elementwise_unary(along(x, 2, range(1)), "abs")
        best = reshaped(network.arg_min_max(heights, "max", 1), (count, 1, 1))
        row = network.gather(x, reshaped(best, (count, 1)), 1, 1, "lenient")
        pivot = along(row, 2, range(1))
        product *= where(best, "equal", 0, pivot, 0 - pivot)
        if left:
            rest = range(1, left + 1)
            numbers = best.like([[each] for each in rest])
            others = where(best, "equal", numbers, along(x, 1, range(1)), along(x, 1, rest))
            factors = along(others, 2, range(1)) / where(pivot, "equal", 0, x.like(1), pivot)
            x = along(others, 2, rest) - factors * along(row, 2, rest)
    return reshaped(product, batch)
