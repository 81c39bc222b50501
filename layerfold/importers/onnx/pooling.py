import math
from collections.abc import Sequence

import numpy as np

from layerfold.dialect import Quantization, Slide, TensorType, Value
from layerfold.dialect.types import BOOL, INT32
from layerfold.importers.onnx.elementwise import binary, unary
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.onnx.window import as_image, fields_of, window_of
from layerfold.importers.refusals import supports
from layerfold.importers.values import plain, reshaped
from layerfold.support.signature import Array


def _pooled(x: Value, function: str, window: Sequence[Slide], count_padding: bool = False) -> Value:
    size = [1] * (x.rank == 3) + [axis.size for axis in window]
    method, layout = ("pooling3d", "ncdhw") if x.rank == 5 else ("pooling2d", "nchw")
    fields: dict[str, object] = {
        "count_padding": count_padding,
        "ceil": window[0].ceil,
        "layout": layout,
    }
    fields["quantization"] = x.type.quantization
    y = getattr(x.network, method)(as_image(x), function, size, **fields_of(window), **fields)
    return reshaped(y, (*y.shape[:2], *y.shape[2 - x.rank :]))


def _has_layer(window: Sequence[Slide]) -> bool:
    return len(window) <= 3 and all(axis.dilation == 1 for axis in window)


def _cells(window: Sequence[Slide]) -> list[Array]:
    """Along each axis, the cell of each tap of each window, as `[*windows, taps]`."""
    shape = [axis.outputs for axis in window] + [axis.size for axis in window]
    places = np.indices(TensorType(shape).shape, INT32).reshape(
        -1, *shape[: len(window)], math.prod(shape[len(window) :])
    )
    return [
        output * axis.stride + tap * axis.dilation - axis.before
        for axis, output, tap in zip(window, places, places[len(window) :], strict=False)
    ]


def _within(window: Sequence[Slide], padding: bool) -> Array:
    inside = [
        (cell >= -axis.before * padding) & (cell < axis.extent + axis.after * padding)
        for axis, cell in zip(window, _cells(window), strict=True)
    ]
    return np.asarray(np.logical_and.reduce(inside))


def _places(window: Sequence[Slide], order: str = "C") -> Array:
    extents = [axis.extent for axis in window]
    return np.asarray(np.ravel_multi_index(_cells(window), extents, "clip", order))  # type: ignore[call-overload]


def _taps(node: Node, x: Value, window: Sequence[Slide], fill: float) -> Value:
    """`[N, C, *windows, taps]`, for the forms that no pooling layer has."""
    flat = reshaped(x, (*x.shape[:2], math.prod(x.shape[2:])))
    seen = node.network.gather(flat, node.literal(_places(window), INT32), 2)
    return node.network.select(node.literal(_within(window, False), BOOL), seen, x.like(fill))


@converts("MaxPool")
def max_pool(node: Node) -> Results:
    x, network = node.codes(0), node.network
    window = window_of(node, x, node.attribute("kernel_shape"))
    if _has_layer(window) and not node.wants(1):
        x = network.cast(x, quantization=Quantization(1)) if x.type.is_integer else x
        return _pooled(x, "max", window)
    x = plain(x)
    taps = _taps(node, x, window, -math.inf if x.type.is_float else x.type.limits[0])
    places = _places(window, "F" if node.attribute("storage_order") else "C")
    first = np.arange(0, places.size, places.shape[-1]).reshape(places.shape[:-1])
    chosen = network.gather(node.literal(places.ravel()), network.arg_min_max(taps, "max") + first)
    images = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(window))
    return network.reduce(taps, [-1], False, "max"), chosen + images * math.prod(x.shape[2:])


def average(node: Node, x: Value) -> Value:
    window = window_of(node, x, node.attribute("kernel_shape"))
    count_padding = bool(node.attribute("count_include_pad"))
    if _has_layer(window):
        return _pooled(x, "average", window, count_padding)
    counted = _within(window, count_padding)
    # ONNX's own tests count the taps that `ceil_mode` lets overhang, and ONNX Runtime does not.
    supports(not count_padding or counted.all(), "with dilation, ceil_mode and count_include_pad")
    counts = counted.sum(-1)
    return node.network.reduce(_taps(node, x, window, 0), [-1]) / x.like(np.maximum(counts, 1))


@converts("AveragePool")
def average_pool(node: Node) -> Value:
    return average(node, node.input(0))


@converts("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> Value:
    x, p = node.input(0), node.attribute("p")
    powers = x * x if p == 2 else binary(unary(x, "abs"), x.like(p), "power")
    if node.operator == "GlobalLpPool":
        sums = node.network.reduce(powers, range(2, x.rank), True)
    else:
        window = window_of(node, x, node.attribute("kernel_shape"))
        sums = node.network.reduce(_taps(node, powers, window, 0), [-1])
    return unary(sums, "sqrt") if p == 2 else binary(sums, x.like(1 / p), "power")


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> Value:
    x, operation = node.input(0), "max" if node.operator == "GlobalMaxPool" else "mean"
    return node.network.reduce(x, range(2, x.rank), True, operation)
