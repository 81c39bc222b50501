from collections.abc import Sequence

import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import FLOAT32, HALVES
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.tensors import dtype_of
from layerfold.importers.values import cast, reshaped
from layerfold.support.signature import DType


def _drawn(node: Node, shape: Sequence[int], distribution: str = "uniform") -> Value:
    """ONNX's seed is a float, whose bits serve as ours."""
    seed = node.attribute("seed")
    bits = -1 if seed is None else int(np.float32(seed).view(np.uint32))
    return node.network.random(shape, distribution, bits)


def _dtype(node: Node) -> DType:
    element = node.attribute("dtype")
    return node.stored(0).type.dtype if element is None else dtype_of(element)


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", typed=True)
def random(node: Node) -> Value:
    shape = node.stored(0).shape if node.operator.endswith("Like") else node.attribute("shape")
    require((dtype := _dtype(node)) in (FLOAT32, *HALVES), f"it gives floats, not {dtype}")
    if "Normal" in node.operator:
        x, scale, offset = _drawn(node, shape, "normal"), *map(node.attribute, ("scale", "mean"))
    else:
        offset = node.attribute("low")
        x, scale = _drawn(node, shape), node.attribute("high") - offset
    x = x if scale == 1 else x * scale
    return node.scope.rounded(x + offset if offset else x, dtype)


@converts("Bernoulli", typed=True)
def bernoulli(node: Node) -> Value:
    chances = node.input(0)
    return cast(node.network.comparison(_drawn(node, chances.shape), chances, "less"), _dtype(node))


@converts("Multinomial", typed=True)
def multinomial(node: Node) -> Value:
    """The class is the number of cumulative chances that a uniform number passes."""
    x, network, samples = node.input(0), node.network, node.attribute("sample_size")
    batch, classes = x.shape
    bounds = network.cumulative_sum(network.softmax(x), 1)
    points = _drawn(node, (batch, samples)) * network.reduce(bounds, [1], True, "max")
    passed = network.comparison(
        reshaped(bounds, (batch, 1, classes)), reshaped(points, (batch, samples, 1)), "less"
    )
    return network.reduce(cast(passed, _dtype(node)), [2])
