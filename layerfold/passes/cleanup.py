"""Dead-op removal and CSE. MLIR's own leave alone the ops of a dialect that it does not know."""

from collections.abc import Hashable

from layerfold.dialect import Network, Op, Permutation, StandIn


def remove_dead_ops(network: Network) -> int:
    """Erase the ops that no output depends on, and that have no effect."""
    erased = 0
    for op in reversed(network.ops):
        if op.is_dead:
            network.erase(op)
            erased += 1
    return erased


def merge_equal_ops(network: Network) -> int:
    """Keep the first of any ops that compute the same from the same operands."""
    firsts: dict[Hashable, Op] = {}
    merged = 0
    for op in network.ops:
        if (first := firsts.setdefault(_identity(op), op)) is not op:
            network.replace(op, first.results)
            merged += 1
    return merged


def _identity(op: Op) -> Hashable:
    if op.has_effect or len(op.mlir.regions) or isinstance(op, StandIn):
        return op
    if isinstance(op, Permutation):
        return Permutation, op.input, op.order
    # MLIR interns attributes and types, so even weights compare by their address.
    attributes = frozenset((name, op.mlir.attributes[name]) for name in op.mlir.attributes)
    return op.mnemonic, op.operands, attributes, tuple(op.mlir.results.types)
