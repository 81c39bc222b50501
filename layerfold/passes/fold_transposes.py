"""Rules that remove transposes. Each serves `nn.permute` too, through their shared trait."""

from layerfold.dialect import Permutation, Value, rule


@rule
def compose_transposes(op: Permutation) -> Value | None:
    """transpose(transpose(x, p), q) -> transpose(x, p[q]), or x if q is the inverse of p."""
    if not isinstance(inner := op.input.producer, Permutation):
        return None
    order = [inner.order[axis] for axis in op.order]
    return inner.input if order == sorted(order) else op.network.transpose(inner.input, order)


@rule
def identity_transpose(op: Permutation) -> Value | None:
    """transpose(x) -> x, when no axis moves."""
    return op.input if list(op.order) == sorted(op.order) else None


@rule
def transpose_as_reshape(op: Permutation) -> Value | None:
    """transpose(x) -> reshape(x), when only axes of size 1 move."""
    moved = [axis for axis in op.order if op.input.shape[axis] != 1]
    if moved != sorted(moved) or op.input.type.axis is not None:
        return None
    return op.network.reshape(op.input, op.result.shape)


RULES = (compose_transposes, identity_transpose, transpose_as_reshape)
