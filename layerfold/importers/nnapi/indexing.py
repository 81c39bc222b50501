from layerfold.dialect import Value
from layerfold.importers.nnapi.node import Node, converts


@converts("GATHER", "T i I > T", "FQI")
def gather(node: Node) -> Value:
    return node.network.gather(
        node.input(0), node.input(2), node.scalar(1, "axis"), bounds="strict"
    )


@converts("EMBEDDING_LOOKUP", "I T > T", "FQI")
def embedding_lookup(node: Node) -> Value:
    return node.network.gather(node.input(1), node.input(0), bounds="strict")
