import math

import numpy as np

from layerfold.dialect import Span, Value
from layerfold.dialect.types import BOOL, FLOAT32
from layerfold.importers.onnx.elementwise import unary
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import along, cast, reshaped
from layerfold.numerics.quantization import converted

_PLAIN = {"ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceProd": "prod"}
_OF_NOTHING = {"max": -math.inf, "mean": math.nan, "min": math.inf, "prod": 1, "sum": 0}


def _axes(node: Node) -> tuple[int, ...]:
    x, given = node.stored(0), node.integers(1, "axes")
    return x.type.distinct_axes(
        given or ([] if node.attribute("noop_with_empty_axes") else range(x.rank))
    )


def _reduced(node: Node, x: Value, operation: str, keeps: bool | None = None) -> Value:
    axes, keeps = _axes(node), bool(node.attribute("keepdims")) if keeps is None else keeps
    if all(x.shape[axis] for axis in axes):
        return node.network.reduce(x, axes, keeps, operation) if axes else x
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keeps or i not in axes]
    start = _OF_NOTHING[operation]
    number = start > 0 if x.type.dtype == BOOL else converted(np.float32(start), x.type)
    return node.full(shape, number, x.type.dtype)


@converts(*_PLAIN, "ReduceSum")
def plain_reduction(node: Node) -> Value:
    return _reduced(node, node.input(0), _PLAIN.get(node.operator, "sum"))


@converts("ReduceL1", "ReduceSumSquare")
def sum_of_sizes(node: Node) -> Value:
    x = node.input(0)
    return _reduced(node, unary(x, "abs") if node.operator == "ReduceL1" else x * x, "sum")


@converts("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def function_of_sum(node: Node) -> Value:
    dtype, x = node.input(0).type.dtype, cast(node.input(0), FLOAT32)
    if node.operator == "ReduceL2":
        return cast(unary(_reduced(node, x * x, "sum"), "sqrt"), dtype)
    if node.operator == "ReduceLogSum":
        return cast(unary(_reduced(node, x, "sum"), "log"), dtype)
    largest = float(np.finfo(FLOAT32).max)
    peak = node.network.activation(_reduced(node, x, "max", True), "clamp", -largest, largest)
    total = unary(_reduced(node, unary(x - peak, "exp"), "sum"), "log")
    return cast(total + reshaped(peak, total.shape), dtype)


@converts("CumSum")
def cumulative_sum(node: Node) -> Value:
    x, (axis,) = node.input(0), node.integers(1, "axis")
    flags = (bool(node.attribute(name)) for name in ("exclusive", "reverse"))
    return node.network.cumulative_sum(x, axis, *flags)


@converts("CumProd")
def cumulative_product(node: Node) -> Value:
    """After Hillis and Steele: each step doubles the number of factors in every product."""
    x, (axis,), is_reversed = node.input(0), node.integers(1, "axis"), node.attribute("reverse")
    size = int(x.shape[axis := x.type.normalize(axis)])

    def shifted(y: Value, distance: int) -> Value:
        ones = node.full((*y.shape[:axis], distance, *y.shape[axis + 1 :]), 1, y.type.dtype)
        kept = along(y, axis, Span(distance * is_reversed, size - distance))
        return node.network.concat([kept, ones] if is_reversed else [ones, kept], axis)

    x = shifted(x, 1) if node.attribute("exclusive") and size else x
    for step in range(max(size - 1, 0).bit_length()):
        x *= shifted(x, 1 << step)
    return x
