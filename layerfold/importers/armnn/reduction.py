from layerfold.dialect import Mean, Reduce, Value
from layerfold.importers.armnn.node import Node, converts


@converts("Mean", "Reduce")
def reduce(node: Node) -> Value:
    """No axes means all of them."""
    x = node.x
    fields = node.fields | {"axes": node.fields["axes"] or tuple(range(x.rank))}
    return node.compute(Mean if node.layer.kind == "Mean" else Reduce, x, **fields)


@converts("ArgMinMax")
def arg_min_max(node: Node) -> Value:
    return node.network.arg_min_max(node.x, **node.fields, dtype=node.result().dtype)
