import numpy as np

from layerfold.dialect import Quantization, Value, require
from layerfold.dialect.types import CODES, FLOAT32, UINT8
from layerfold.importers.onnx.blockwise import dequantized_weights
from layerfold.importers.onnx.elementwise import binary, unary
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.onnx.tensors import dtype_of
from layerfold.importers.values import by_channel, cast, plain, reshaped
from layerfold.support.signature import DType


@converts("Cast", typed=True)
def conversion(node: Node) -> Value:
    return _converted(node, dtype_of(node.attribute("to"), node.is_known(0)))


@converts("CastLike", typed=True)
def cast_like(node: Node) -> Value:
    return _converted(node, node.stored(1).type.dtype)


def _converted(node: Node, dtype: DType) -> Value:
    return cast(
        plain(node.stored(0)) if node.stored(0).type.dtype == dtype else node.input(0), dtype
    )


def _quantization(node: Node, x: Value, first: int, axis: int) -> Quantization | None:
    """From the inputs `first` and after it, if a type can hold that."""
    if not node.is_known(first) or not node.is_known(first + 1) or node.attribute("block_size"):
        return None
    scales = node.constant(first, "scale").astype(FLOAT32)
    points = node.constant(first + 1, "zero point") if node.has(first + 1) else 0
    if not np.all((scales > 0) & np.isfinite(scales)) or sum(n > 1 for n in scales.shape) > 1:
        return None
    return Quantization(scales, points, x.type.normalize(axis) if scales.size > 1 else None)


def _spread(node: Node, x: Value, index: int, axis: int) -> Value:
    """A scale or a zero point in float32, so that it broadcasts against `x`."""
    value = cast(node.input(index), FLOAT32) if node.has(index) else node.literal(0, FLOAT32)
    if value.type.size == 1:
        return reshaped(value, ())
    axis = x.type.normalize(axis)
    if block := node.attribute("block_size"):
        return node.network.gather(value, node.literal(np.arange(x.shape[axis]) // block), axis)
    return by_channel(value, x.rank, axis) if value.rank == 1 else value


def labelled(x: Value, quantization: Quantization) -> Value:
    same = x.type.quantization == quantization
    return x if same else x.network.cast(x, quantization=quantization)


def dequantized(node: Node, index: int, axis: int = 1) -> Value:
    """An input in float32. Its scale and zero point follow it."""
    x, first = node.stored(index), index + 1
    if quantization := _quantization(node, x, first, axis):
        return node.network.dequantize(labelled(x, quantization))
    scale, zero = (_spread(node, x, each, axis) for each in (first, first + 1))
    return (cast(plain(x), FLOAT32) - zero) * scale


def _stored(steps: Value, zero: Value, dtype: DType) -> Value:
    return cast(unary(steps, "round") + zero, dtype)


def quantized(node: Node, x: Value, first: int, default: DType = UINT8, axis: int = 1) -> Value:
    """`x` by the scale that is the input `first`, and the zero point after that."""
    dtype = node.stored(first + 1).type.dtype if node.has(first + 1) else default
    require(dtype in CODES, f"it cannot quantize to {dtype}")
    if quantization := _quantization(node, x, first, axis):
        return node.network.quantize(x, dtype=dtype, quantization=quantization)
    scale, zero = (_spread(node, x, each, axis) for each in (first, first + 1))
    return _stored(x / scale, zero, dtype)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(node: Node) -> Value:
    dtype = dtype_of(element) if (element := node.attribute("output_dtype")) else UINT8
    return quantized(node, cast(node.input(0), FLOAT32), 1, dtype, node.attribute("axis", 1))


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear", typed=True)
def dequantize(node: Node) -> Value:
    element = node.attribute("output_dtype")
    dtype = dtype_of(element) if element else node.stored(1).type.dtype
    y = dequantized_weights(node) or dequantized(node, 0, node.attribute("axis", 1))
    return node.scope.rounded(y, dtype)


def dynamically_quantized(x: Value) -> tuple[Value, Value, Value]:
    """uint8 codes that span `x` and zero, their scale and their zero point."""
    network, axes = x.network, range(x.rank)
    low = binary(network.reduce(x, axes, False, "min"), x.like(0), "minimum")
    high = binary(network.reduce(x, axes, False, "max"), x.like(0), "maximum")
    scale = network.select(network.comparison(high, low, "equal"), x.like(1), (high - low) / 255)
    zero = unary(0 - low / scale, "round")
    return _stored(x / scale, zero, UINT8), scale, cast(zero, UINT8)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node) -> Results:
    return dynamically_quantized(node.input(0))
