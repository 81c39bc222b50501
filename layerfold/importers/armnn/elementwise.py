from layerfold.dialect import Activation, ElementwiseBinary, ElementwiseUnary, Floor, Prelu, Value
from layerfold.importers.armnn.node import Node, converts

# The layers that ElementwiseBinary took the place of.
_BINARY = {
    "Addition": "add",
    "Division": "div",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Multiplication": "mul",
    "Subtraction": "sub",
}


def _operation(node: Node) -> str:
    """An older layer has no descriptor, and is named for its operation."""
    kind = node.layer.kind
    return str(node.fields.get("operation", _BINARY.get(kind, kind.lower())))


@converts("Activation")
def activation(node: Node) -> Value:
    function, a, b = node.fields.values()
    parameters = {
        "clamp": {"min": min(a, b), "max": a},
        "elu": {"alpha": a},
        "leaky_relu": {"alpha": a},
        "linear": {"alpha": a, "offset": b},
        "tanh": {"alpha": a, "beta": b},
    }
    return node.compute(Activation, node.x, function, **parameters.get(function, {}))


@converts("ElementwiseUnary", "Abs", "Rsqrt")
def unary(node: Node) -> Value:
    return node.compute(ElementwiseUnary, node.x, _operation(node))


@converts("Floor")
def floor(node: Node) -> Value:
    return node.compute(Floor, node.x)


@converts("ElementwiseBinary", *_BINARY)
def binary(node: Node) -> Value:
    return node.compute(ElementwiseBinary, *node.pair, _operation(node))


@converts("Prelu")
def prelu(node: Node) -> Value:
    return node.compute(Prelu, *node.pair)


@converts("Comparison", "Equal", "Greater")
def comparison(node: Node) -> Value:
    return node.network.comparison(*node.pair, _operation(node))


@converts("LogicalBinary")
def logical_binary(node: Node) -> Value:
    return node.network.logical_binary(*node.pair, _operation(node))
