"""Dead-op removal and CSE. MLIR's own leave alone the ops of a dialect that it does not know."""

from collections.abc import Hashable

from layerfold.dialect import Assertion, Network, Op, Permutation, StandIn
from layerfold.dialect.axes import significant
from layerfold.passes.manager import graph_pass


@graph_pass
def dce(network: Network) -> None:
    """Erase the ops that no output depends on, and that have no effect."""
    network.erase_dead()


@graph_pass
def cse(network: Network) -> None:
    """Keep the first of any ops that compute the same from the same operands."""
    firsts: dict[Hashable, Op] = {}
    for op in network.ops:
        if (first := firsts.setdefault(_identity(op), op)) is op:
            continue
        results = first.results
        if isinstance(op, Permutation) and op.result.shape != first.result.shape:
            with network.before(op):  # They differ only in where axes of size 1 go.
                results = (network.reshape(first.result, op.result.shape),)
        network.replace(op, results)


def _identity(op: Op) -> Hashable:
    if (
        (op.has_effect and not isinstance(op, Assertion))
        or op.region_fields
        or isinstance(op, StandIn)
    ):
        return op
    if isinstance(op, Permutation):
        return Permutation, op.input, significant(op.input.type, op.order)
    # MLIR interns attributes and types, so even weights compare by their address.
    attributes = frozenset((name, op.mlir.attributes[name]) for name in op.mlir.attributes)
    return op.mnemonic, op.operands, attributes, tuple(op.mlir.results.types)
