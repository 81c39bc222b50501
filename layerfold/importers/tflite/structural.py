"""Shapes are static, so whatever a model asks about them is a constant."""

import numpy as np

from layerfold.dialect import Constant, TensorType, Value, require
from layerfold.importers.tflite.node import Node, converts


@converts("SHAPE")
def shape(node: Node) -> Value:
    return node.move(Constant, np.array(node.input(0).shape, node.result_type.dtype))


@converts("RANK")
def rank(node: Node) -> Value:
    return node.move(Constant, np.int32(node.input(0).rank))


@converts("FILL")
def fill(node: Node) -> Value:
    value = node.constant(1, "value")
    require(value.size == 1, "it must fill with one value")
    type = TensorType(node.integers(0, "shape"), node.result_type.dtype)
    return node.compute(Constant, np.broadcast_to(value.reshape(()), type.shape))
