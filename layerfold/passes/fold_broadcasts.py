"""Rules on broadcasting."""

from layerfold.dialect import BroadcastTo, Elementwise, Value, rule
from layerfold.dialect.ops.elementwise import broadcast


@rule
def absorb_broadcast(op: Elementwise) -> Value | None:
    """f(broadcast_to(x), y) -> f(x, y), when the result keeps its shape."""
    for index, operand in enumerate(op.operands):
        if isinstance(inner := operand.producer, BroadcastTo):
            operands = [*op.operands[:index], inner.input, *op.operands[index + 1 :]]
            if broadcast(*(x.shape for x in operands)) == op.result.shape:
                return op.network.rebuild(op, operands).result
    return None


@rule
def equalize_ranks(op: Elementwise) -> Value | None:
    """f(x[a, b], y[b]) -> f(x, reshape(y, [1, b])). No lowering of ours needs it."""
    network, rank = op.network, op.frame
    if all(x.rank == rank for x in op.operands):
        return None
    operands = [
        x if x.rank == rank else network.reshape(x, (*[1] * (rank - x.rank), *x.shape))
        for x in op.operands
    ]
    return network.rebuild(op, operands).result


RULES = (absorb_broadcast,)
