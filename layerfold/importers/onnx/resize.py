"""Resize, as the layer where that samples the same places, and else one axis at a time."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from layerfold.dialect import Resize, Value, require
from layerfold.dialect.types import BOOL, FLOAT32, INT32, INT64
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import by_channel, cast
from layerfold.numerics.resize import samples
from layerfold.support.signature import Array


class _Axis(NamedTuple):
    inputs: int
    outputs: int
    scale: float
    start: float
    end: float


class _Taps(NamedTuple):
    """Each output is a weighted sum of some inputs, unless it lies outside them."""

    indices: Array
    weights: Array
    inside: Array


@converts("Resize")
def resize(node: Node) -> Value:
    x, mode = node.codes(0), node.attribute("mode")
    is_exact = mode == "nearest" and not _crops(node)
    x = x if is_exact and not x.type.is_float else node.input(0)
    axes = _axes(node, x)
    x.type.with_shape(axis.outputs for axis in axes)
    changed = (i for i, a in enumerate(axes) if a != (a.inputs, a.inputs, 1, 0, 1))
    taps = {index: _taps(node, axes[index]) for index in changed}
    if not taps or (layer := _as_layer(node, x, taps)):
        return layer if taps and layer else x
    network, y = node.network, x if is_exact else cast(x, FLOAT32)
    for axis, (indices, weights, _) in taps.items():
        # A tap of no weight reads the heaviest one's cell, so that no infinity comes in through it.
        heaviest = np.take_along_axis(indices, np.abs(weights).argmax(1, keepdims=True), 1)
        indices = np.where(weights == 0, heaviest, indices)
        columns = [network.gather(y, node.literal(each, INT32), axis) for each in indices.T]
        if mode != "nearest":
            factors = (by_channel(y.like(each), y.rank, axis) for each in weights.T)
            columns = list(map(Value.__mul__, columns, factors))
        y = reduce(Value.__add__, columns)
    for axis, inside in ((i, each.inside) for i, each in taps.items() if not each.inside.all()):
        kept = by_channel(node.literal(inside, BOOL), y.rank, axis)
        y = network.select(kept, y, y.like(node.attribute("extrapolation_value")))
    if x.type.is_float or is_exact:
        return y
    return cast(network.elementwise_unary(y, "round"), x.type.dtype)


def _crops(node: Node) -> bool:
    return bool(node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize")


def _axes(node: Node, x: Value) -> list[_Axis]:
    chosen = list(map(x.type.normalize, node.attribute("axes", range(x.rank))))
    inputs = np.array([x.shape[axis] for axis in chosen])
    roi = node.constant(1, "region").reshape(2, -1) if _crops(node) else [[0], [1]]
    if node.has(3) and node.stored(3).type.size:
        outputs = np.array(node.integers(3, "sizes"))
        scales = outputs / inputs
        if (policy := node.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            outputs = np.floor(scales * inputs + 0.5)
    else:
        scales = node.constant(2, "scales")
        outputs = np.floor(scales * inputs.astype(FLOAT32))
    require(len(outputs) == len(chosen) and (outputs > 0).all(), "each size must be positive")
    axes = [_Axis(size, size, 1, 0, 1) for size in x.shape]
    columns = np.broadcast_arrays(inputs, outputs.astype(INT64), scales, *roi)
    for axis, *fields in zip(chosen, *(each.tolist() for each in columns), strict=True):
        axes[axis] = _Axis(*fields)
    return axes


def _places(mode: str, axis: _Axis) -> Array:
    """Where each output lies among the inputs."""
    n, outputs, scale, start, end = axis
    index, exact = np.arange(outputs), scale * n
    half_pixel = (index + 0.5) / scale - 0.5
    if mode == "tf_crop_and_resize":
        along = index / (outputs - 1) if outputs > 1 else np.full(outputs, 0.5)
        return np.asarray((start + along * (end - start)) * (n - 1))
    return {
        "align_corners": index * (n - 1) / max(outputs - 1, 1),
        "asymmetric": index / scale,
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + n / 2 * (1 - outputs / exact),
        "pytorch_half_pixel": half_pixel * (outputs > 1),
        "tf_half_pixel_for_nn": half_pixel + 0.5,
    }[mode]


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def _cubic(d: Array, a: float) -> Array:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _taps(node: Node, axis: _Axis) -> _Taps:
    places = _places(node.attribute("coordinate_transformation_mode"), axis)[:, None]
    last, mode = axis.inputs - 1, node.attribute("mode")
    inside = ((places >= 0) & (places <= last) | (not _crops(node))).ravel()
    if mode == "nearest":
        # A scale is a float32, which must not tip a place that is meant to be a tie.
        ties = np.round(places * 2) / 2
        places = np.where(np.abs(places - ties) <= 1e-7 * (places + 1), ties, places)
        if (rounding := node.attribute("nearest_mode")) == "ceil_if_shrinking":  # Opset 10's.
            rounding = "ceil" if axis.scale < 1 else "floor"
        indices = _ROUNDINGS[rounding](places)
        return _Taps(np.clip(indices, 0, last).astype(INT32), np.ones_like(places), inside)
    squeeze = min(axis.scale, 1) if node.attribute("antialias") else 1
    reach = math.ceil({"linear": 1, "cubic": 2}[mode] / squeeze)
    indices = np.floor(places) + np.arange(1 - reach, reach + 1)
    distances = np.abs(indices - places) * squeeze
    if mode == "cubic":
        weights = _cubic(distances, node.attribute("cubic_coeff_a"))
    else:
        weights = np.maximum(1 - distances, 0)
    if node.attribute("exclude_outside"):
        weights *= (indices >= 0) & (indices <= last)
    weights /= np.where(weights.any(1), weights.sum(1), 1)[:, None]
    return _Taps(np.clip(indices, 0, last).astype(INT32), weights, inside)


def _as_layer(node: Node, x: Value, taps: dict[int, _Taps]) -> Value | None:
    is_nearest = node.attribute("mode") == "nearest"
    is_simple = all(each.inside.all() and each.indices.shape[1] <= 2 for each in taps.values())
    if x.rank != 4 or not is_simple or not (is_nearest or x.type.is_float):
        return None
    layout, first = ("nchw", 2) if min(taps) >= 2 else ("nhwc", 1)
    if not taps.keys() <= {first, first + 1}:
        return None
    wanted = [
        (taps[axis].indices * taps[axis].weights).sum(1)
        if axis in taps
        else np.arange(x.shape[axis])
        for axis in (first, first + 1)
    ]
    method, size = "nearest" if is_nearest else "bilinear", list(map(len, wanted))
    for flags in (False, False), (False, True), (True, False):
        op = node.network.build(Resize, x, size, method, *flags, layout)
        found = (each.low + each.fraction for each in (samples(op, 1), samples(op, 2)))
        if all(np.allclose(a, b, 3e-7, 1e-6) for a, b in zip(found, wanted, strict=True)):
            return op.result
    return None
