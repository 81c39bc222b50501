"""Bringing a stored network up to the current version of the dialect, before it is verified."""

from iree.compiler import ir

# The layers through which a detector's decomposition passes the indices of its boxes.
_CARRYING = ("nn.reshape", "nn.broadcast_to", "nn.pad", "nn.gather", "nn.mem_copy", "nn.mem_import")


def from_version_1(module: ir.Module) -> None:
    """There, any index was allowed. Suppression counts on that: it marks unused places so."""
    picks: set[ir.Value] = set()

    def visit(operation: ir.Operation) -> ir.WalkResult:
        operands = list(operation.operands)
        if operation.name == "nn.gather" and not picks.isdisjoint(operands[1:]):
            operation.attributes["bounds"] = ir.StringAttr.get("lenient", module.context)
        is_carried = operation.name in _CARRYING and not picks.isdisjoint(operands[:1])
        if is_carried or operation.name == "nn.non_max_suppression":
            picks.update(operation.results)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
