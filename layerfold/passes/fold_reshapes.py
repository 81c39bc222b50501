"""Rules that remove reshapes, and other layers that move nothing."""

from layerfold.dialect import (
    BroadcastTo,
    Concat,
    Elementwise,
    Pad,
    Permutation,
    Reshape,
    SameShape,
    Selection,
    Splitter,
    Tile,
    Value,
    constant_value,
    rule,
)
from layerfold.passes.matching import sole


@rule
def identity_reshape(op: Reshape) -> Value | None:
    """reshape(x) -> x, when the shape stays."""
    return op.input if op.shape == op.input.shape else None


@rule
def compose_reshapes(op: Reshape) -> Value | None:
    """reshape(reshape(x, s), t) -> reshape(x, t)."""
    inner = op.input.producer
    return op.network.reshape(inner.input, op.shape) if isinstance(inner, Reshape) else None


@rule
def sink_reshapes(op: Elementwise) -> Value | None:
    """f(reshape(x), reshape(y), c) -> reshape(f(x, y, c)), where it may meet another reshape."""
    reshapes = {x: sole(x, Reshape) for x in op.operands if constant_value(x) is None}
    sources = {x: each.input for x, each in reshapes.items() if each}
    if not sources or len(sources) < len(reshapes) or op.result.type.axis is not None:
        return None
    old, new = op.result.shape, next(iter(sources.values())).shape
    for x in op.operands:
        if source := sources.get(x):
            # One that follows a transpose stays with it: together they may be a shuffle.
            fits = (x.shape, source.shape) == (old, new)
            fits &= not isinstance(source.producer, Permutation)
        else:
            last = x.shape[next((i for i, n in enumerate(x.shape) if n != 1), x.rank) :]
            fits = x.rank <= len(new) and all(s[len(s) - len(last) :] == last for s in (old, new))
        if not fits:
            return None
    operands = [sources.get(x, x) for x in op.operands]
    return op.network.reshape(op.network.rebuild(op, operands).result, old)


@rule
def identity_movement(
    op: BroadcastTo | Concat | Pad | SameShape | Selection | Splitter | Tile,
) -> Value | None:
    """f(x) -> x, for a slice of everything, a pad of nothing, a concat of one, and the like."""
    x, *others = op.operands
    if others or len(op.results) > 1 or op.result.type != x.type:
        return None
    return None if isinstance(op, Selection) and any(r.step < 0 for r in op.spans) else x


RULES = (identity_reshape, compose_reshapes, sink_reshapes, identity_movement)
