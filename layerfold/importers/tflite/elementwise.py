import math
from functools import reduce
from typing import Any

from layerfold.dialect import (
    Activation,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Prelu,
    Value,
    require,
)
from layerfold.dialect.types import INT64
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.values import cast

_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "ABS": {"function": "abs"},
    "ELU": {"function": "elu"},
    "HARD_SWISH": {"function": "hard_swish"},
    "LOGISTIC": {"function": "sigmoid"},
    "RELU": {"function": "relu"},
    "RELU6": {"function": "clamp", "min": 0, "max": 6},
    "RELU_0_TO_1": {"function": "clamp", "min": 0, "max": 1},
    "RELU_N1_TO_1": {"function": "clamp", "min": -1, "max": 1},
    "SQRT": {"function": "sqrt"},
    "SQUARE": {"function": "square"},
    "TANH": {"function": "tanh"},
}

_BINARY = {
    "ADD": "add",
    "DIV": "div",
    "FLOOR_DIV": "floor_div",
    "FLOOR_MOD": "floor_mod",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "MUL": "mul",
    "POW": "power",
    "SQUARED_DIFFERENCE": "squared_difference",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MULTIPLY": "mul",
    "SUB": "sub",
}


def with_fused_activation(node: Node, value: Value) -> Value:
    """The dialect has no fused activations: the lowering finds them for itself."""
    name = node.member("FusedActivationFunction", "ActivationFunctionType")
    if name == "NONE":
        return value
    quantization = value.type.quantization
    supports(name.startswith("RELU") or (name == "TANH" and not quantization), f"with fused {name}")
    return node.move(Activation, value, quantization=quantization, **_ACTIVATIONS[name])


@converts(*_ACTIVATIONS)
def activation(node: Node) -> Value:
    return node.compute(Activation, node.input(0), **_ACTIVATIONS[node.operator.name])


@converts("LEAKY_RELU")
def leaky_relu(node: Node) -> Value:
    return node.compute(Activation, node.number(0), "leaky_relu", alpha=node.option("Alpha"))


@converts("GELU")
def gelu(node: Node) -> Value:
    return node.compute(
        Activation, node.number(0), "gelu_tanh" if node.option("Approximate") else "gelu"
    )


@converts("CEIL", "COS", "EXP", "LOG", "LOGICAL_NOT", "NEG", "ROUND", "RSQRT", "SIGN", "SIN")
def unary(node: Node) -> Value:
    return node.compute(ElementwiseUnary, node.input(0), node.operator.name.lower())


@converts("FLOOR")
def floor(node: Node) -> Value:
    return node.compute(Floor, node.number(0))


@converts(*_BINARY)
def binary(node: Node) -> Value:
    operation = _BINARY[node.operator.name]
    result = node.compute(ElementwiseBinary, node.input(0), node.input(1), operation)
    return with_fused_activation(node, result)


@converts("ADD_N")
def add_n(node: Node) -> Value:
    supports(not node.result_type.quantization, "with quantized tensors")
    return reduce(
        lambda a, b: node.move(ElementwiseBinary, a, b, "add"), node.inputs[1:], node.input(0)
    )


@converts("PRELU")
def prelu(node: Node) -> Value:
    return node.compute(Prelu, node.number(0), node.number(1))


@converts("RIGHT_SHIFT")
def right_shift(node: Node) -> Value:
    """A shift is limited to the bits that the type has."""
    network, x, shift = node.network, node.input(0), cast(node.input(1), INT64)
    require(x.type.is_integer and x.type.dtype != INT64, f"it cannot shift {x.type}")
    bits = 8 * x.type.dtype.itemsize
    powers = node.literal([1 << each for each in range(bits)], INT64)
    divisor = network.gather(
        powers, network.activation(shift, "clamp", 0, bits - 1), bounds="lenient"
    )
    return cast(network.elementwise_binary(cast(x, INT64), divisor, "floor_div"), x.type.dtype)


@converts("ATAN2")
def atan2(node: Node) -> Value:
    """The angle in the first quadrant, mirrored by the signs. That of a zero counts too."""
    network, y, x = node.network, node.input(0), node.input(1)
    supports(x.type.is_float, f"with {x.type.dtype} tensors")
    rise, run = (network.elementwise_unary(each, "abs") for each in (y, x))
    is_equal = network.comparison(rise, run, "equal")  # Neither 0 / 0 nor inf / inf is a number.
    slope = network.select(is_equal, network.elementwise_unary(rise, "sign"), rise / run)
    angle = network.elementwise_unary(slope, "atan")
    for side, mirror in (x, math.pi), (y, -0.0):
        is_negative = network.comparison(side + 1 / side, side.like(0), "less")
        angle = network.select(is_negative, mirror - angle, angle)
    return angle
