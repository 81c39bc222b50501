"""Shapes are static, so whatever a model asks about them is a constant."""

import numpy as np

from layerfold.dialect import BroadcastTo, Reshape, Value, require
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.importers.tflite.movement import dimensions
from layerfold.importers.tflite.node import Node, converts

_LONGEST_RANGE = 2**26


@converts("SHAPE")
def shape(node: Node) -> Value:
    return node.literal(node.input(0).shape[: dimensions(node)], node.result_type.dtype)


@converts("RANK")
def rank(node: Node) -> Value:
    return node.literal(node.input(0).rank, np.int32)


@converts("BROADCAST_ARGS")
def broadcast_args(node: Node) -> Value:
    shapes = (tuple(node.integers(index, "shapes")) for index in (0, 1))
    return node.literal(broadcast(*shapes), node.result_type.dtype)


@converts("FILL")
def fill(node: Node) -> Value:
    require(node.input(1).type.size == 1, "it must fill with one value")
    return node.move(BroadcastTo, node.move(Reshape, node.input(1), ()), node.integers(0, "shape"))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> Value:
    return node.move(BroadcastTo, node.literal(0, node.result_type.dtype), node.input(0).shape)


@converts("RANGE")
def range_(node: Node) -> Value:
    ends = [node.constant(index, "ends") for index in range(3)]
    require(all(each.size == 1 for each in ends), "it needs a start, a limit and a step")
    start, limit, step = (each.item() for each in ends)
    require(step and 0 <= (limit - start) / step <= _LONGEST_RANGE, "it does not reach its limit")
    return node.literal(np.arange(start, limit, step), node.result_type.dtype)


@converts("DENSIFY")
def densify(node: Node) -> Value:
    """Sparse tensors are made dense as the file is read."""
    return node.input(0)
