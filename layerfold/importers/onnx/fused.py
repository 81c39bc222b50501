"""What ONNX Runtime's optimizer fuses, taken apart again. Ours fuses it in its own way."""

from collections.abc import Callable, Sequence

from layerfold.dialect import Value
from layerfold.importers.onnx.convolution import convolve
from layerfold.importers.onnx.elementwise import hard_sigmoid, softsign, thresholded
from layerfold.importers.onnx.matrix import general, multiplied
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.refusals import supports

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda x: x,
    "Clip": lambda x, low, high: x.network.activation(x, "clamp", low, high),
    "Elu": lambda x, alpha=1.0: x.network.activation(x, "elu", alpha=alpha),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda x: x.network.activation(x, "hard_swish"),
    "LeakyRelu": lambda x, alpha=0.01: x.network.activation(x, "leaky_relu", alpha=alpha),
    "ParametricSoftplus": lambda x, alpha, beta: (
        x.network.activation(x * beta, "soft_relu") * alpha
    ),
    "Relu": lambda x: x.network.activation(x, "relu"),
    "ScaledTanh": lambda x, alpha, beta: x.network.activation(x, "tanh", alpha=alpha, beta=beta),
    "Selu": lambda x, alpha, gamma: x.network.activation(x, "elu", alpha=alpha) * gamma,
    "Sigmoid": lambda x: x.network.activation(x, "sigmoid"),
    "Softplus": lambda x: x.network.activation(x, "soft_relu"),
    "Softsign": softsign,
    "Tanh": lambda x: x.network.activation(x, "tanh"),
    "ThresholdedRelu": thresholded,
}


def _activated(node: Node, x: Value, parameters: Sequence[float]) -> Value:
    name = node.attribute("activation", "")
    supports(name in _ACTIVATIONS, f"with the activation {name}")
    return _ACTIVATIONS[name](x, *parameters)


@converts("com.microsoft.FusedConv")
def fused_convolution(node: Node) -> Value:
    y = convolve(node, node.input(0), node.input(1), node.optional(2))
    y = y + node.input(3) if node.has(3) else y
    return _activated(node, y, node.attribute("activation_params", ()))


@converts("com.microsoft.FusedGemm")
def fused_gemm(node: Node) -> Value:
    y = general(node, node.input(0), node.input(1), node.optional(2))
    given = (node.attribute(f"activation_{name}") for name in ("alpha", "beta", "gamma"))
    return _activated(node, y, [each for each in given if each is not None])


@converts("com.microsoft.FusedMatMul")
def fused_matmul(node: Node) -> Value:
    def arranged(x: Value, side: str) -> Value:
        """With `transBatch`, the first axis is the rows. A vector is never transposed."""
        order = list(range(x.rank))
        if node.attribute(f"transBatch{side}"):
            order.insert(-1, order.pop(0))
        if node.attribute(f"trans{side}"):
            order[-2:] = reversed(order[-2:])
        return x if order == sorted(order) else node.network.transpose(x, order)

    y = multiplied(node, arranged(node.input(0), "A"), arranged(node.input(1), "B"))
    return y if (alpha := node.attribute("alpha", 1.0)) == 1 else y * alpha


@converts("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(node: Node) -> Value:
    x = node.input(0) + node.input(1) if node.has(1) else node.input(0)
    return node.network.activation(x, "gelu" if node.operator == "BiasGelu" else "gelu_tanh")


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> Value:
    x = node.input(0)
    return x * node.network.activation(x * node.attribute("alpha", 1.702), "sigmoid")
