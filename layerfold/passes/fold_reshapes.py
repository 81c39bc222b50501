"""Rules that remove reshapes."""

from layerfold.dialect import Reshape, Value, rule


@rule
def identity_reshape(op: Reshape) -> Value | None:
    """reshape(x) -> x, when the shape stays."""
    return op.input if op.shape == op.input.shape else None


@rule
def compose_reshapes(op: Reshape) -> Value | None:
    """reshape(reshape(x, s), t) -> reshape(x, t)."""
    inner = op.input.producer
    return op.network.reshape(inner.input, op.shape) if isinstance(inner, Reshape) else None


RULES = (identity_reshape, compose_reshapes)
