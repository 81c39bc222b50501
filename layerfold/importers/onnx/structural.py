import math

import numpy as np

from layerfold.dialect import TensorType, Value, require
from layerfold.dialect.types import BOOL, FLOAT32, INT64
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.onnx.tensors import array_of, dtype_of
from layerfold.importers.refusals import supports
from layerfold.importers.values import cast, counting, reshaped


@converts("Constant")
def constant(node: Node) -> Value:
    require(len(node.proto.attribute) == 1, "it must have one attribute")
    value = node.attribute(name := node.proto.attribute[0].name)
    supports("string" not in name, "with string tensors")
    if name in ("value", "sparse_value"):
        return node.network.constant(array_of(value, node.scope.shared.source.path))
    return node.literal(value, FLOAT32 if "float" in name else INT64)


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> Value:
    given = node.attribute("value")
    value = array_of(given, node.scope.shared.source.path) if given else np.zeros(1, FLOAT32)
    return node.full(node.sizes(0, "shape"), value.reshape(()), value.dtype)


@converts("Identity")
def identity(node: Node) -> Value:
    return node.stored(0)


@converts("Dropout")
def dropout(node: Node) -> Results:
    x = node.input(0)
    if node.has(2) and node.constant(2, "training mode").any():
        supports(node.has(1) and not node.constant(1, "ratio").any(), "in training mode")
    return x, node.full(x.shape, True, BOOL)


@converts("Shape")
def shape(node: Node) -> Value:
    return node.literal(node.stored(0).shape[node.attribute("start") : node.attribute("end")])


@converts("Size")
def size(node: Node) -> Value:
    return node.literal(node.stored(0).type.size)


@converts("Range")
def steps(node: Node) -> Value:
    if not all(map(node.is_known, range(3))):
        return node.evaluator.sizes.counted(*node.inputs)
    start, limit, step = (node.constant(index, "range").item() for index in range(3))
    require(step, "its step is 0")
    count = (
        -((start - limit) // step) if isinstance(step, int) else math.ceil((limit - start) / step)
    )
    type = TensorType((max(count, 0),), node.stored(0).type.dtype)
    return node.literal(start + np.arange(type.size) * step, type.dtype)


@converts("EyeLike", typed=True)
def eye_like(node: Node) -> Value:
    x, element = node.stored(0), node.attribute("dtype")
    rows, columns = x.shape
    dtype = x.type.dtype if element is None else dtype_of(element, is_known=True)
    if x.type.is_open:
        diagonal = reshaped(counting(node.network, rows), (rows, 1)) + node.attribute("k")
        return cast(
            node.network.comparison(diagonal, counting(node.network, columns), "equal"), dtype
        )
    return node.literal(np.eye(rows, columns, node.attribute("k"), BOOL), dtype)
