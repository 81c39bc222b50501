"""What a model asks about shapes is a constant, or an expression of its open sizes."""

import numpy as np

from layerfold.dialect import BroadcastTo, Comparison, Pad, Reshape, Select, Value, require
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.importers.sizes import Unknown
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
    given = [node.elements(index, "shapes") for index in (0, 1)]
    if not any(isinstance(size, Unknown) for each in given for size in each):
        shapes = (tuple(node.sizes(index, "shapes")) for index in (0, 1))
        return node.literal(broadcast(*shapes), node.result_type.dtype)
    rank = max(map(len, given))
    first, second = (node.move(Pad, x, [(rank - x.type.size, 0)], 1.0) for x in node.inputs)
    return node.move(Select, node.move(Comparison, first, first.like(1), "equal"), second, first)


@converts("FILL")
def fill(node: Node) -> Value:
    require(node.input(1).type.size == 1, "it must fill with one value")
    return node.move(BroadcastTo, node.move(Reshape, node.input(1), ()), node.sizes(0, "shape"))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> Value:
    return node.move(BroadcastTo, node.literal(0, node.result_type.dtype), node.input(0).shape)


@converts("RANGE")
def range_(node: Node) -> Value:
    if any(node.known(index) is None for index in range(3)):
        return node.evaluator.counted(*map(node.input, range(3)))
    ends = [node.constant(index, "ends") for index in range(3)]
    require(all(each.size == 1 for each in ends), "it needs a start, a limit and a step")
    start, limit, step = (each.item() for each in ends)
    require(step and 0 <= (limit - start) / step <= _LONGEST_RANGE, "it does not reach its limit")
    return node.literal(np.arange(start, limit, step), node.result_type.dtype)


@converts("DENSIFY")
def densify(node: Node) -> Value:
    """Sparse tensors are made dense as the file is read."""
    return node.input(0)
