import math

from layerfold.dialect import Value
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import counting, reshaped

_COMPARISONS = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Xor": "not_equal",
}


@converts(*_COMPARISONS)
def comparison(node: Node) -> Value:
    return node.network.comparison(node.input(0), node.input(1), _COMPARISONS[node.operator])


@converts("And", "Or")
def logical_binary(node: Node) -> Value:
    return node.network.logical_binary(node.input(0), node.input(1), node.operator.lower())


@converts("Not")
def logical_not(node: Node) -> Value:
    return node.network.elementwise_unary(node.input(0), "logical_not")


@converts("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(node: Node) -> Value:
    left, right = node.inputs
    return node.network.bitwise(left, right, node.operator.removeprefix("Bitwise").lower())


@converts("BitwiseNot")
def bitwise_not(node: Node) -> Value:
    x = node.input(0)
    return sum(x.type.limits) - x


@converts("BitShift")
def shift(node: Node) -> Value:
    left, right = node.inputs
    return node.network.bitwise(left, right, f"{node.attribute('direction').lower()}_shift")


@converts("IsNaN")
def is_nan(node: Node) -> Value:
    return node.network.comparison(node.input(0), node.input(0), "not_equal")


@converts("IsInf")
def is_infinite(node: Node) -> Value:
    x, network = node.input(0), node.network
    ends = {"detect_negative": -math.inf, "detect_positive": math.inf}
    sought = (x.like(end if node.attribute(name) else math.nan) for name, end in ends.items())
    low, high = (network.comparison(x, end, "equal") for end in sought)
    return network.logical_binary(low, high, "or")


@converts("Where")
def where(node: Node) -> Value:
    return node.network.select(*node.inputs)


@converts("Trilu")
def triangle(node: Node) -> Value:
    x, network = node.input(0), node.network
    rows, columns = x.shape[-2:]
    diagonal = reshaped(counting(network, rows), (rows, 1))
    diagonal = diagonal + reshaped(node.input(1), ()) if node.has(1) else diagonal
    side = "greater_equal" if node.attribute("upper") else "less_equal"
    kept = network.comparison(counting(network, columns), diagonal, side)
    return network.select(kept, x, x.like(0))
