from layerfold.dialect import Value
from layerfold.importers.armnn.node import Node, converts, real
from layerfold.importers.armnn.structural import given_shape
from layerfold.importers.refusals import supports


@converts("Gather")
def gather(node: Node) -> Value:
    return node.encoded(node.network.gather(*node.pair, node.fields["axis"]))


@converts("GatherNd")
def gather_nd(node: Node) -> Value:
    return node.encoded(node.network.gather_nd(*node.pair))


@converts("ScatterNd")
def scatter_nd(node: Node) -> Value:
    supports(not node.fields["has_axis"], "with an axis")
    x, indices, updates = (real(x) if x.type.quantization else x for x in node.inputs(3))
    start = {"input": x} if node.fields["has_input"] else {"shape": given_shape(node)}
    return node.encoded(
        node.network.scatter_nd(indices, updates, **node.picked("function"), **start)
    )
