import numpy as np

from layerfold.dialect import (
    BlockwiseDequantize,
    Conversion,
    Dequantize,
    Quantize,
    TensorType,
    constant_value,
)
from layerfold.dialect.types import FLOAT32, INT32, INT64, UINT8
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.numerics.quantization import linear
from layerfold.support.signature import is_float


def has_packed_form(op: BlockwiseDequantize) -> bool:
    """ONNX cannot unpack bytes, and its zero points are codes."""
    known = (x for x in (op.codes, op.zero_points) if x)
    return all(x.type.dtype == UINT8 and constant_value(x) is not None for x in known)


def scale_and_zero_point(graph: Graph, type: TensorType) -> list[Edge]:
    shape = () if type.axis is None else (-1,)
    arrays = type.scales, type.zero_points.astype(type.dtype)
    return [graph.constant(each.reshape(shape)) for each in arrays]


def centered(x: Edge, type: TensorType) -> Edge:
    """Codes less their zero point, as int64."""
    x = x.cast(INT64)
    return x - x.like(type.zero_points) if type.zero_points.any() else x


def saturated(steps: Edge, type: TensorType) -> Edge:
    return (steps + type.zero_point).apply("Clip", *type.limits).cast(type.dtype)


def dequantized(x: Edge, type: TensorType) -> Edge:
    if type.dtype == INT32 and type.zero_points.any():  # ONNX gives those no zero point.
        return centered(x, type).cast(FLOAT32) * type.scales
    parameters = scale_and_zero_point(x.graph, type)
    return x.apply("DequantizeLinear", *parameters, dtype=FLOAT32, axis=type.axis)


@write.register
def dequantize(op: Dequantize, graph: Graph, x: Edge) -> Edge:
    return dequantized(x, op.input.type)


@write.register
def quantize(op: Quantize, graph: Graph, x: Edge) -> Edge:
    source, result = op.input.type, op.result.type
    if INT32 in (source.dtype, result.dtype):  # float32 has too few bits for those.
        fixed = linear(result, source)
        steps = centered(x, source) * fixed.multipliers[0] + fixed.half >> fixed.shift
        return saturated(steps, result)
    x = dequantized(x, source) if source.quantization else x
    parameters = scale_and_zero_point(graph, result)
    return x.apply("QuantizeLinear", *parameters, dtype=result.dtype, axis=result.axis)


@write.register
def conversion(op: Conversion, graph: Graph, x: Edge) -> Edge:
    """ONNX does not say what becomes of NaN, or of a float that an integer cannot hold."""
    type = op.result.type
    if not is_float(x.dtype) or type.dtype.kind not in "iu":
        return x.cast(type.dtype)
    x, (low, high) = x.cast(FLOAT32), type.limits
    inside = x.apply("IsNaN").where(0, x).apply("Clip", low, np.nextafter(np.float32(high + 1), 0))
    y = inside.cast(type.dtype)
    return (x >= high).where(high, y) if type.dtype.itemsize > 2 else y
