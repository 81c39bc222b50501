from layerfold.dialect import Activation, ElementwiseBinary, ElementwiseUnary, Prelu, Value
from layerfold.importers.nnapi.node import FUSED_BOUNDS, Node, converts

_CLAMPS = {"RELU": FUSED_BOUNDS[1], "RELU1": FUSED_BOUNDS[2], "RELU6": FUSED_BOUNDS[3]}


@converts("ADD SUB MUL", "T T i > T", "FQI", rank=4)
@converts("DIV", "T T i > T", "FI", rank=4)
def arithmetic(node: Node) -> Value:
    """Integers are divided towards minus infinity."""
    is_floor = node.operator == "DIV" and node.element.is_integer
    operation = "floor_div" if is_floor else node.operator.lower()
    return node.activated(node.compute(ElementwiseBinary, *node.inputs(0, 2), operation), 2)


@converts("MAXIMUM MINIMUM", "T T > T", "FQI")
@converts("POW", "T T > T", "F")
def binary(node: Node) -> Value:
    operation = "power" if node.operator == "POW" else node.operator.lower()
    return node.compute(ElementwiseBinary, *node.inputs(), operation)


@converts("PRELU", "T T > T", "FQ")
def prelu(node: Node) -> Value:
    return node.compute(Prelu, *node.inputs())


@converts("RELU RELU1 RELU6", "T > T", "FQ", rank=4)
def clamp(node: Node) -> Value:
    return node.compute(Activation, node.input(0), "clamp", *_CLAMPS[node.operator])


@converts("LOGISTIC TANH", "T > T", "FQ", rank=4)
@converts("HARD_SWISH", "T > T", "FQ")
def activation(node: Node) -> Value:
    function = "sigmoid" if node.operator == "LOGISTIC" else node.operator.lower()
    return node.compute(Activation, node.input(0), function)


@converts("ELU", "T f > T", "F")
def elu(node: Node) -> Value:
    return node.network.activation(node.input(0), "elu", alpha=node.scalar(1, "alpha"))


@converts("ABS NEG", "T > T", "FI")
@converts("EXP LOG SIN SQRT", "T > T", "F")
@converts("RSQRT", "T > T", "FQ")
@converts("LOGICAL_NOT", "T > T", "B")
def unary(node: Node) -> Value:
    return node.compute(ElementwiseUnary, node.input(0), node.operator.lower())


@converts("FLOOR", "T > T", "F", rank=4)
def floor(node: Node) -> Value:
    return node.network.floor(node.input(0))
