import math
from collections.abc import Callable
from functools import partial, reduce

from layerfold.dialect import Value
from layerfold.dialect.types import FLOAT32
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import by_channel, cast, reshaped

_UNARY = (
    *("Abs", "Ceil", "Erf", "Exp", "Expm1", "Log", "Log1p", "Neg", "Round", "Sign", "Sqrt"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh"),
)
_BINARY = {
    "Add": "add",
    "Div": "div",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "mul",
    "Sub": "sub",
    "Sum": "add",
}
_ACTIVATIONS = {
    "Elu": "elu",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Softplus": "soft_relu",
    "Tanh": "tanh",
}


def unary(x: Value, operation: str) -> Value:
    return x.network.elementwise_unary(x, operation)


def binary(x: Value, y: Value, operation: str) -> Value:
    return x.network.elementwise_binary(x, y, operation)


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    line = x.network.activation(x, "linear", alpha=alpha, offset=beta)
    return x.network.activation(line, "clamp", 0, 1)


def thresholded(x: Value, alpha: float) -> Value:
    return x.network.select(x.network.comparison(x, x.like(alpha), "greater"), x, x.like(0))


def softsign(x: Value) -> Value:
    return x / (unary(x, "abs") + 1)


@converts(*_UNARY)
def function(node: Node) -> Value:
    return unary(node.input(0), node.operator.lower())


@converts("Floor")
def floor(node: Node) -> Value:
    return node.network.floor(node.input(0))


@converts(*_ACTIVATIONS)
def activation(node: Node) -> Value:
    alpha = node.attribute("alpha", 1.0)
    return node.network.activation(node.input(0), _ACTIVATIONS[node.operator], alpha=alpha)


@converts("Gelu", "com.microsoft.Gelu")
def gelu(node: Node) -> Value:
    function = {"none": "gelu", "tanh": "gelu_tanh"}[node.attribute("approximate", "none")]
    return node.network.activation(node.input(0), function)


_COMPOSITES: dict[str, Callable[[Node, Value], Value]] = {
    "Affine": lambda node, x: x * node.attribute("alpha", 1.0) + node.attribute("beta", 0.0),
    "Celu": lambda node, x: _celu(x, node.attribute("alpha")),
    "HardSigmoid": lambda node, x: hard_sigmoid(x, node.attribute("alpha"), node.attribute("beta")),
    "Mish": lambda node, x: (
        x * node.network.activation(node.network.activation(x, "soft_relu"), "tanh")
    ),
    "Reciprocal": lambda node, x: 1 / x,
    "Selu": lambda node, x: (
        node.network.activation(x, "elu", alpha=node.attribute("alpha")) * node.attribute("gamma")
    ),
    "Softsign": lambda node, x: softsign(x),
    "Tan": lambda node, x: unary(x, "sin") / unary(x, "cos"),
    "ThresholdedRelu": lambda node, x: thresholded(x, node.attribute("alpha")),
}


def _celu(x: Value, alpha: float) -> Value:
    scaled = x.network.activation(x, "clamp", max=0) / alpha
    below = x.network.activation(scaled, "elu") if alpha > 0 else unary(scaled, "exp") - 1
    return x.network.activation(x, "relu") + below * alpha


@converts(*_COMPOSITES)
def composite(node: Node) -> Value:
    return _COMPOSITES[node.operator](node, node.input(0))


@converts("ImageScaler")
def image_scaler(node: Node) -> Value:
    x = node.input(0)
    scale, bias = x.like(node.attribute("scale", 1.0)), x.like(node.attribute("bias", 0))
    return x * scale + by_channel(bias, x.rank)


@converts(*_BINARY)
def arithmetic(node: Node) -> Value:
    return reduce(partial(binary, operation=_BINARY[node.operator]), node.inputs)


@converts("Mean")
def mean(node: Node) -> Value:
    return reduce(Value.__add__, node.inputs) / len(node.proto.input)


@converts("PRelu")
def prelu(node: Node) -> Value:
    x, slope, network = node.input(0), node.input(1), node.network
    if x.type.is_float:
        return network.prelu(x, slope)
    return network.select(network.comparison(x, x.like(0), "less"), x * slope, x)


@converts("Clip")
def clip(node: Node) -> Value:
    x = node.input(0)
    if x.type.is_float and node.is_known(1) and node.is_known(2):
        low, high = (
            float(node.constant(index, "bound").item()) if node.has(index) else default
            for index, default in ((1, -math.inf), (2, math.inf))
        )
        return node.network.activation(x, "clamp", min(low, high), high)
    for index, operation in (1, "maximum"), (2, "minimum"):
        x = binary(x, reshaped(node.input(index), ()), operation) if node.has(index) else x
    return x


@converts("Mod")
def modulo(node: Node) -> Value:
    a, b, network = node.input(0), node.input(1), node.network
    remainder = binary(a, b, "floor_mod")
    if not node.attribute("fmod"):
        return remainder
    if a.type.is_integer:
        return a - a / b * b
    size = binary(unary(a, "abs"), unary(b, "abs"), "floor_mod")
    return network.select(network.comparison(a, a.like(0), "less"), unary(size, "neg"), size)


@converts("Pow")
def power(node: Node) -> Value:
    """Small whole exponents multiply, which is faster than a logarithm and more exact."""
    x, exponent, network = node.input(0), node.input(1), node.network
    if node.is_known(1) and exponent.type.size == 1 and exponent.rank <= x.rank:
        known = node.constant(1, "exponent").item()
        if known in (1, 2, 3):
            return x if known == 1 else reduce(Value.__mul__, [x] * int(known))
        if known == 0.5 and x.type.is_float:
            return unary(x, "sqrt")
    same = binary(x, cast(exponent, x.type.dtype), "power")
    if x.type.is_float or not exponent.type.is_float:
        return same
    real = cast(binary(cast(x, FLOAT32), exponent, "power"), x.type.dtype)
    return network.select(
        network.comparison(network.floor(exponent), exponent, "equal"), same, real
    )
