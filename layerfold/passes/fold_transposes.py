"""Rules that remove transposes. Each serves `nn.permute` too, through their shared trait."""

from layerfold.dialect import FullyConnected, Permutation, Reshape, Value, rule
from layerfold.dialect.axes import composed, significant
from layerfold.passes.matching import sole
from layerfold.passes.views import built, through, view_of


@rule
def compose_transposes(op: Permutation) -> Value | None:
    """transpose(transpose(x, p), q) -> transpose(x, p[q]), or x if q is the inverse of p."""
    if not isinstance(inner := op.input.producer, Permutation):
        return None
    order = composed(inner.order, op.order)
    return inner.input if list(order) == sorted(order) else op.network.transpose(inner.input, order)


@rule
def identity_transpose(op: Permutation) -> Value | None:
    """transpose(x) -> x, when no axis moves."""
    return op.input if list(op.order) == sorted(op.order) else None


@rule
def transpose_as_reshape(op: Permutation) -> Value | None:
    """transpose(x) -> reshape(x), when only axes of size 1 move."""
    moved = significant(op.input.type, op.order)
    if list(moved) != sorted(moved) or op.input.type.axis is not None:
        return None
    return op.network.reshape(op.input, op.result.shape)


@rule
def merge_transposes(op: Permutation) -> Value | None:
    """transpose(reshape(transpose(x))) -> one transpose, when the reshape splits or joins axes."""
    reshape = sole(op.input, Reshape)
    inner = reshape and sole(reshape.input, Permutation)
    if not inner or not op.result.type.size:
        return None
    view = through(view_of(inner.input.shape, inner.order), view_of(op.input.shape, op.order))
    return None if view is None else built(inner.input, view, op.result.shape)


@rule
def transpose_as_weights_flag(op: FullyConnected) -> Value | None:
    """fully_connected(x, transpose(w)) -> fully_connected(x, w), with its flag flipped."""
    if not isinstance(inner := op.weights.producer, Permutation) or inner.order != (1, 0):
        return None
    flag = not op.transpose_weights
    return op.network.rebuild(op, weights=inner.input, transpose_weights=flag).result


RULES = (
    compose_transposes,
    identity_transpose,
    transpose_as_reshape,
    merge_transposes,
    transpose_as_weights_flag,
)
