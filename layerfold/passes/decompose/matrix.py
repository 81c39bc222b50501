"""Matrix products, in the forms that are lowered."""

import math
from typing import Any

import numpy as np

from layerfold.dialect import BatchMatMul, Value, constant_value, rule


@rule
def perms_as_transposes(op: BatchMatMul) -> Value | None:
    """batch_mat_mul(x, y, perms) -> transposes around it, before another rule here changes it."""
    is_plain = not (op.trailing or op.adjoint_left or op.adjoint_right)
    if not op.has_perms or (is_plain and constant_value(op.right) is None):
        return None
    network, none = op.network, {"left_perm": (), "right_perm": (), "result_perm": ()}
    operands = list(map(network.transpose, op.operands, op.perms))
    return network.transpose(network.rebuild(op, operands, **none).result, op.perms[2])


@rule
def matrices_last(op: BatchMatMul) -> Value | None:
    """[..., m, n, c] -> [..., c, m, n] for each operand, and back for the result."""
    if not op.trailing:
        return None

    def order(x: Value) -> tuple[int, ...]:
        return (*range(x.rank - 3), x.rank - 1, x.rank - 3, x.rank - 2)

    network = op.network
    operands = [network.transpose(x, order(x)) for x in op.operands]
    return network.permute(network.rebuild(op, operands, layout="nchw").result, order(op.result))


@rule
def adjugates_first(op: BatchMatMul) -> Value | None:
    """batch_mat_mul(x, y, adjoint) -> batch_mat_mul(adjugate(x), y)."""
    if not op.adjoint_left and not op.adjoint_right:
        return None
    operands = [_adjugate(x) if adjoint else x for x, _, adjoint in op.sides]
    return op.network.rebuild(op, operands, adjoint_left=False, adjoint_right=False).result


def _adjugate(x: Value) -> Value:
    """By Faddeev and LeVerrier's recurrence, which needs no pivot and no inverse."""
    network, size = x.network, x.shape[-1]
    identity = x.like(np.eye(size))
    adjugate = network.broadcast_to(identity, x.shape)
    for step in range(1, size):
        product = network.batch_mat_mul(x, adjugate)
        adjugate = network.reduce(product * identity, (-2, -1), True) / step * identity - product
    return adjugate


@rule
def constant_matrix_as_weights(op: BatchMatMul) -> Value | None:
    """batch_mat_mul(x, one constant matrix) -> fully_connected(x, w), which has a kernel."""
    network, right, type = op.network, op.right.type, op.result.type
    weighs = right.is_float or (right.quantization and right.dtype.itemsize == 1)
    if constant_value(op.right) is None or math.prod(right.shape[:-2]) != 1 or not weighs:
        return None
    rank, weights = op.left.rank, network.reshape(op.right, right.shape[-2:])
    x = (
        network.transpose(op.left, (*range(rank - 2), rank - 1, rank - 2))
        if op.transpose_left
        else op.left
    )
    declared: dict[str, Any] = {"dtype": type.dtype, "quantization": type.quantization}
    y = network.fully_connected(x, weights, transpose_weights=op.transpose_right, **declared)
    return network.reshape(y, type.shape)


RULES = (
    perms_as_transposes,
    matrices_last,
    adjugates_first,
    constant_matrix_as_weights,
)
