from layerfold.dialect import Value
from layerfold.importers.nnapi.node import Node, converts


@converts("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", "T T > B", "FQIB")
def comparison(node: Node) -> Value:
    return node.network.comparison(node.input(0), node.input(1), node.operator.lower())


@converts("LOGICAL_AND LOGICAL_OR", "B B > B")
def logical_binary(node: Node) -> Value:
    return node.network.logical_binary(
        node.input(0), node.input(1), node.operator.removeprefix("LOGICAL_").lower()
    )


@converts("SELECT", "B T T > T", "FQI")
def select(node: Node) -> Value:
    return node.network.select(node.input(0), *map(node.requantized, node.inputs(1)))
