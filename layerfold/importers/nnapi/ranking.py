from layerfold.dialect import TopK, Value
from layerfold.importers.nnapi.node import Node, Results, converts


@converts("ARGMAX ARGMIN", "T i > I", "FQI")
def arg_min_max(node: Node) -> Value:
    return node.network.arg_min_max(
        node.input(0), node.operator[3:].lower(), node.scalar(1, "axis")
    )


@converts("TOPK_V2", "T i > T I", "FQI")
def top_k(node: Node) -> Results:
    return node.network.build(TopK, node.input(0), node.scalar(1, "k")).results
