"""Resize, as the layer where that samples the same places, and else one axis at a time."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from layerfold.dialect import Resize, TensorType, Value, require
from layerfold.dialect.types import BOOL, FLOAT32, INT32, INT64
from layerfold.errors import OpenSizeError
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import by_channel, cast
from layerfold.numerics.resize import samples
from layerfold.support.dimensions import greatest, is_at_least, names_in, substituted
from layerfold.support.signature import Array, Shape

# The first open size, and how much larger each next one is.
_TRIED_SIZES = (37, 16), (64, 32), (231, 10), (1000, -93), (3, 2)
_Form = tuple[str, bool, bool]
"""The layer's layout, and its flags for corners and for centres."""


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
    if x.type.is_open or not node.is_known(3):
        return _open_resize(node, x)
    axes = _axes(node, x.shape, node.integers(3, "sizes") if node.has(3) else [])
    x.type.with_shape(axis.outputs for axis in axes)
    if not (taps := _all_taps(node, axes)):
        return x
    if forms := _layer_forms(node, x.type, taps):
        return _as_layer(node, x, [axis.outputs for axis in axes], forms[0])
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


def _chosen(node: Node) -> list[int]:
    type = node.stored(0).type
    return list(map(type.normalize, node.attribute("axes", range(type.rank))))


def _open_resize(node: Node, x: Value) -> Value:
    """As the layer that samples the same places for each of a few sizes, which are unrelated."""
    given, shape = node.sizes(3, "sizes") if node.has(3) else [], list(x.shape)
    if node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch" and given:
        raise OpenSizeError("that keeps the aspect ratio of open sizes")
    scales = [] if given else node.constant(2, "scales").tolist()
    for axis, size in zip(_chosen(node), given or scales, strict=True):
        ratio = Fraction(1) if given else Fraction(size).limit_denominator(1024)
        if not given and np.float32(ratio) != size:
            raise OpenSizeError(f"of open sizes by the scale {size:g}")
        shape[axis] = size if given else shape[axis] * ratio.numerator // ratio.denominator
    if tuple(shape) == x.shape and not _crops(node):
        return x
    names, forms = sorted(names_in([x.shape, shape])), None
    for first, step in _TRIED_SIZES:
        sizes = {name: first + index * step for index, name in enumerate(names)}
        old, new = (substituted(tuple(each), sizes) for each in (x.shape, shape))
        if min(*old, *new) > 0:
            axes = _axes(node, old, [new[axis] for axis in _chosen(node)] if given else [])
            changing = {axis for axis, size in enumerate(shape) if size != x.shape[axis]}
            taps = _all_taps(node, axes) | {axis: _taps(node, axes[axis]) for axis in changing}
            resized = (size if axis in taps else min(size, 2) for axis, size in enumerate(old))
            found = _layer_forms(node, x.type.with_shape(resized), taps)
            forms = [each for each in found if forms is None or each in forms]
    if not forms:
        raise OpenSizeError("of open sizes in this form")
    y = _as_layer(node, x, shape, forms[0])
    if node.attribute("coordinate_transformation_mode") == "pytorch_half_pixel":
        # With one output, it samples the first input and the layer the middle. A call needs two.
        pairs = zip(x.shape, shape, strict=True)
        wanted = (new if is_at_least(new, old) else greatest(new, 2) for old, new in pairs)
        return node.network.respelled(y, tuple(wanted))
    return y


def _all_taps(node: Node, axes: list[_Axis]) -> dict[int, _Taps]:
    changed = (i for i, a in enumerate(axes) if a != (a.inputs, a.inputs, 1, 0, 1))
    return {index: _taps(node, axes[index]) for index in changed}


def _axes(node: Node, shape: Shape, sizes: list[int]) -> list[_Axis]:
    chosen = _chosen(node)
    inputs = np.array([shape[axis] for axis in chosen])
    roi = node.constant(1, "region").reshape(2, -1) if _crops(node) else [[0], [1]]
    if sizes:
        outputs = np.array(sizes)
        scales = outputs / inputs
        if (policy := node.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            outputs = np.floor(scales * inputs + 0.5)
    else:
        scales = node.constant(2, "scales")
        outputs = np.floor(scales * inputs.astype(FLOAT32))
    require(len(outputs) == len(chosen) and (outputs > 0).all(), "each size must be positive")
    axes = [_Axis(size, size, 1, 0, 1) for size in shape]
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


def _method(node: Node) -> str:
    return "nearest" if node.attribute("mode") == "nearest" else "bilinear"


def _as_row(shape: Sequence[int]) -> Shape:
    """A signal, as an image of one row."""
    return *shape[:2], 1, shape[2]


def _as_layer(node: Node, x: Value, shape: Sequence[int], form: _Form) -> Value:
    if x.rank == 3:
        row = node.network.reshape(x, _as_row(x.shape))
        return node.network.reshape(_as_layer(node, row, _as_row(shape), form), shape)
    layout, *flags = form
    size = shape[2:] if layout == "nchw" else shape[1:3]
    return node.network.build(Resize, x, size, _method(node), *flags, layout).result


def _layer_forms(node: Node, type: TensorType, taps: dict[int, _Taps]) -> list[_Form]:
    """Those in which the layer samples these places of an input of `type`."""
    if type.rank == 3 and taps.keys() == {2} and type.axis is None:
        return _layer_forms(node, type.with_shape(_as_row(type.shape)), {3: taps[2]})
    is_simple = all(each.inside.all() and each.indices.shape[1] <= 2 for each in taps.values())
    if type.rank != 4 or not is_simple or not (_method(node) == "nearest" or type.is_float):
        return []
    layout, first = ("nchw", 2) if min(taps, default=2) >= 2 else ("nhwc", 1)
    if not taps.keys() <= {first, first + 1}:
        return []
    wanted = [
        (taps[axis].indices * taps[axis].weights).sum(1)
        if axis in taps
        else np.arange(type.shape[axis])
        for axis in (first, first + 1)
    ]
    trial, size = node.network.blank(), list(map(len, wanted))
    x = trial.input(
        "x",
        type.with_shape(
            n if axis in (first, first + 1) else 1 for axis, n in enumerate(type.shape)
        ),
    )

    def agrees(flags: tuple[bool, bool]) -> bool:
        op = trial.build(Resize, x, size, _method(node), *flags, layout)
        found = (each.low + each.fraction for each in (samples(op, 1), samples(op, 2)))
        return all(np.allclose(a, b, 3e-7, 1e-6) for a, b in zip(found, wanted, strict=True))

    return [(layout, *x) for x in ((False, False), (False, True), (True, False)) if agrees(x)]
