"""Operators on codes.

A QLinear operator is spelled as its float twin between conversions, which `qdq` then folds.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from layerfold.dialect import Quantization, Value
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.onnx.convolution import convolve
from layerfold.importers.onnx.matrix import general, multiplied
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.pooling import average
from layerfold.importers.onnx.quantization import (
    dequantized,
    dynamically_quantized,
    labelled,
    quantized,
)
from layerfold.importers.refusals import supports
from layerfold.importers.values import cast, plain, reshaped
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Shape

_MICROSOFT = "com.microsoft.{}".format


def _like_input(node: Node, y: Value, first: int, index: int = 0) -> Value:
    return quantized(node, y, first, node.stored(index).type.dtype)


def _with_known_scales(node: Node, *indices: int) -> None:
    """A layer that sums in integers has its scales in its types."""
    for index in filter(node.has, indices):
        node.constant(index, "quantization")


def _bias(node: Node, index: int, *scales: int) -> Value | None:
    if not node.has(index):
        return None
    x, (first, second) = node.stored(index), (node.constant(i, "scale") for i in scales)
    product = np.maximum(first.astype(FLOAT32) * second, np.finfo(FLOAT32).tiny)
    quantization = Quantization(product, 0, x.rank - 1 if product.size > 1 else None)
    return node.network.dequantize(labelled(x, quantization))


@converts("QLinearConv")
def convolution(node: Node) -> Value:
    _with_known_scales(node, 1, 2, 4, 5, 6, 7)
    y = convolve(node, dequantized(node, 0), dequantized(node, 3, 0), _bias(node, 8, 1, 4))
    return _like_input(node, y, 6)


@converts("QLinearMatMul")
def matmul(node: Node) -> Value:
    _with_known_scales(node, 1, 2, 4, 5, 6, 7)
    y = multiplied(node, dequantized(node, 0, -2), dequantized(node, 3, -1))
    return quantized(node, y, 6, axis=-2)


@converts(_MICROSOFT("QGemm"))
def gemm(node: Node) -> Value:
    weights = dequantized(node, 3, 0 if node.attribute("transB") else 1)
    bias, alpha = _bias(node, 6, 1, 4), node.attribute("alpha", 1.0)
    y = general(node, dequantized(node, 0), weights, bias * alpha if bias and alpha != 1 else bias)
    return _like_input(node, y, 7) if node.has(7) else y


@converts(_MICROSOFT("QLinearAdd"), _MICROSOFT("QLinearMul"))
def arithmetic(node: Node) -> Value:
    a, b = dequantized(node, 0), dequantized(node, 3)
    return _like_input(node, a + b if node.operator == "QLinearAdd" else a * b, 6)


@converts(_MICROSOFT("QLinearSigmoid"), _MICROSOFT("QLinearLeakyRelu"))
def activation(node: Node) -> Value:
    x, network = dequantized(node, 0), node.network
    if node.operator == "QLinearSigmoid":
        return _like_input(node, network.activation(x, "sigmoid"), 3)
    return _like_input(
        node, network.activation(x, "leaky_relu", alpha=node.attribute("alpha", 0.01)), 3
    )


@converts(_MICROSOFT("QLinearSoftmax"))
def softmax(node: Node) -> Value:
    x = dequantized(node, 0)
    axis = node.axis(x, -1)
    flat = (
        (*x.shape[:axis], math.prod(x.shape[axis:]))
        if node.attribute("opset", 13) < 13
        else x.shape
    )
    return _like_input(node, reshaped(node.network.softmax(reshaped(x, flat), axis), x.shape), 3)


@converts(_MICROSOFT("QLinearAveragePool"), _MICROSOFT("QLinearGlobalAveragePool"))
def average_pool(node: Node) -> Value:
    x, network = dequantized(node, 0), node.network
    order = (
        (0, x.rank - 1, *range(1, x.rank - 1)) if node.attribute("channels_last") else range(x.rank)
    )
    x = network.transpose(x, order)
    y = network.mean(x, range(2, x.rank), True) if "Global" in node.operator else average(node, x)
    return _like_input(node, network.permute(y, order), 3)


@converts(_MICROSOFT("QLinearConcat"))
def concat(node: Node) -> Value:
    inputs = [dequantized(node, index) for index in range(2, len(node.proto.input), 3)]
    return _like_input(node, node.network.concat(inputs, node.axis(inputs[0])), 0, 2)


@converts(_MICROSOFT("QLinearWhere"))
def where(node: Node) -> Value:
    y = node.network.select(node.input(0), dequantized(node, 1), dequantized(node, 4))
    return _like_input(node, y, 7, 1)


def _weights(node: Node, index: int, zero: int, axis: int) -> Value:
    """With their zero points in their type, and a scale of 1."""
    w = node.stored(index)
    points = (
        node.constant(zero, "weights' zero point").ravel() if node.has(zero) else np.zeros(1, INT32)
    )
    if (points == points[0]).all():
        return labelled(w, Quantization(1, points[0]))
    return labelled(w, Quantization(np.ones(points.size), points, axis))


def _sums(x: Value, zero: Value | None, layer: Callable[[Value], Value], ones: Shape) -> Value:
    """`layer(x - zero)` as `layer(x) - zero * layer(1)`, whose last part is a constant."""
    sums = layer(labelled(x, Quantization(1)))
    if zero is None:
        return sums
    one = x.network.constant(np.ones((), x.type.dtype), quantization=Quantization(1))
    unit = x.network.broadcast_to(one, ones)
    if not is_open(ones):
        unit = x.network.constant(np.ones(ones, x.type.dtype), quantization=Quantization(1))
    return sums - cast(zero, INT32) * layer(unit)


def _integer_product(node: Node, a: Value, zero: Value | None, index: int, b_zero: int) -> Value:
    b, network = node.stored(index), node.network
    if zero and zero.rank == 1:
        zero = reshaped(zero, (zero.type.size, 1) if zero.type.size > 1 else ())
    if b.rank == 2 and node.is_known(index) and node.is_known(b_zero):
        w = _weights(node, index, b_zero, 1)
        layer = partial(network.fully_connected, weights=w, transpose_weights=False, dtype=INT32)
        return _sums(a, zero, layer, a.shape[-1:])
    a, b = (
        cast(plain(x), INT32) - cast(point, INT32) if point else cast(plain(x), INT32)
        for x, point in ((a, zero), (b, node.optional(b_zero)))
    )
    return multiplied(node, a, b)


@converts("MatMulInteger")
def integer_matmul(node: Node) -> Value:
    return _integer_product(node, node.stored(0), node.optional(2), 1, 3)


@converts(_MICROSOFT("MatMulIntegerToFloat"), _MICROSOFT("DynamicQuantizeMatMul"))
def scaled_integer_matmul(node: Node) -> Value:
    zero: Value | None
    if node.operator == "DynamicQuantizeMatMul":
        (a, scale, zero), (b_scale, b_zero, bias) = dynamically_quantized(node.input(0)), (2, 3, 4)
    else:
        a, scale, zero = node.stored(0), node.input(2), node.optional(4)
        b_scale, b_zero, bias = 3, 5, 6
    sums = _integer_product(node, a, zero, 1, b_zero)
    y = cast(sums, scale.type.dtype) * (scale * node.input(b_scale))
    return y + node.input(bias) if node.has(bias) else y


@converts("ConvInteger")
def integer_convolution(node: Node) -> Value:
    x, w, zero = node.stored(0), _weights(node, 1, 3, 0), node.optional(2)
    supports(w.type.axis is None or x.rank == 4, "with a zero point for each channel, but in 2D")
    layer = partial(convolve, node, w=w, bias=None, dtype=INT32)
    if zero and node.is_known(2):
        return layer(labelled(x, Quantization(1, node.constant(2, "zero point"))))
    return _sums(x, zero and reshaped(zero, ()), layer, (1, *x.shape[1:]))
