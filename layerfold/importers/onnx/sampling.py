"""Reading images at places that are computed, and that lie between their pixels."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.onnx.elementwise import binary, unary
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.window import window_of
from layerfold.importers.values import by_channel, cast, counting, parts, reshaped
from layerfold.support.dimensions import greatest

Padding = Callable[[Value, int], Value]
"""From indices along an axis of this size to those that are read instead."""

# The pixels that are read along an axis, from the one before the place.
_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_POOLS = {"avg": "average", "max": "max"}
_CUBIC = -0.75
# Outside any image, and far from overflowing an int32.
_FAR = 2**30


def _weights(distance: Value, mode: str) -> Value:
    if mode == "linear":
        return 1 - distance
    near = (distance * (_CUBIC + 2) - (_CUBIC + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * _CUBIC
    network = distance.network
    return network.select(network.comparison(distance, distance.like(1), "less"), near, far)


def _clamped(index: Value, size: int) -> Value:
    return binary(binary(index, index.like(size - 1), "minimum"), index.like(0), "maximum")


def _reflected(index: Value, size: int, repeats_edge: bool) -> Value:
    period = greatest(2 * size - 2 * (not repeats_edge), 1)
    index = binary(index, index.like(period), "floor_mod")
    return binary(index, index.like(period - repeats_edge) - index, "minimum")


def _sampled(x: Value, places: Sequence[Value], mode: str, padding: Padding | None = None) -> Value:
    """`[batch, points, channels]`, from `[batch, channels, ...]`. Without `padding` it is zeros.

    `places` has the coordinates in pixels along each axis, as `[batch, points]`, and `mode` how to
    interpolate.
    """
    network, (batch, channels, *sizes), (_, points) = x.network, x.shape, places[0].shape
    area = math.prod(sizes)
    offsets, weights, insides = [], [], []
    # Each axis has its taps along an axis of their own, so that all of them broadcast to a block.
    for axis, (place, size) in enumerate(zip(places, sizes, strict=True)):
        place = reshaped(place, (batch, *[1] * len(sizes), points))
        steps = np.reshape(_TAPS[mode], (-1, *[1] * (len(sizes) - axis)))
        before = unary(place, "round") if mode == "nearest" else network.floor(place)
        if mode != "nearest":
            weights.append(_weights(unary(place - before - steps, "abs"), mode))
        index = cast(network.activation(before, "clamp", -_FAR, _FAR), INT32) + steps
        offsets.append((read := (padding or _clamped)(index, size)) * math.prod(sizes[axis + 1 :]))
        insides += [] if padding else [network.comparison(index, read, "equal")]
    flat = reduce(Value.__add__, offsets)
    if insides:
        is_inside = reduce(partial(network.logical_binary, operation="and"), insides)
        flat = network.select(is_inside, flat, flat.like(area))
    block = batch, len(_TAPS[mode]) ** len(sizes), points
    pixels = reshaped(network.transpose(x, (0, *range(2, x.rank), 1)), (batch, area, channels))
    found = network.gather(pixels, reshaped(flat, block), 1, 1, "lenient")
    if not weights:
        return reshaped(found, (batch, points, channels))
    return network.reduce(found * reshaped(reduce(Value.__mul__, weights), (*block, 1)), [1])


@converts("GridSample", "com.microsoft.GridSample")
def grid_sample(node: Node) -> Value:
    x, grid, is_aligned = node.input(0), node.input(1), node.attribute("align_corners")
    (batch, channels, *sizes), (grids, *shape, count) = x.shape, grid.shape
    require(0 < count == len(shape) == len(sizes), f"{grid.type} is not a grid for {x.type}")
    paddings: dict[str, Padding | None] = {
        "zeros": None,
        "border": _clamped,
        "reflection": partial(_reflected, repeats_edge=not is_aligned),
    }
    places = []
    for column, size in zip(reversed(parts(grid, count, count + 1)), sizes, strict=True):
        share = reshaped(column, (grids, math.prod(shape))) + 1
        places.append(share / 2 * (size - 1) if is_aligned else (share * size - 1) / 2)
    places = [node.network.respelled(each, (batch, each.shape[1])) for each in places]
    mode = node.attribute("mode", "linear").removeprefix("bi")
    y = _sampled(cast(x, FLOAT32), places, mode, paddings[node.attribute("padding_mode", "zeros")])
    y = reshaped(y, (batch, *shape, channels))
    return cast(node.network.transpose(y, (0, count + 1, *range(1, count + 1))), x.type.dtype)


@converts("DeformConv")
def deformable_convolution(node: Node) -> Value:
    """Each tap is sampled where its offset moves it, and then meets its weights in a product."""
    x, w, offsets, network = node.input(0), node.input(1), node.input(2), node.network
    (batch, channels, *sizes), (outputs, _, *kernel) = x.shape, w.shape
    groups, shifts = node.attribute("group"), node.attribute("offset_group")
    window, shape, taps = window_of(node, x, kernel), offsets.shape[2:], math.prod(kernel)
    offsets, area = reshaped(offsets, (batch * shifts, taps, len(sizes), *shape)), math.prod(shape)
    places, tap_places = [], np.indices(kernel).reshape(len(kernel), taps, 1, *[1] * len(shape))
    for axis, (slide, offset) in enumerate(zip(window, parts(offsets, len(sizes), 2), strict=True)):
        starts = counting(network, shape[axis], FLOAT32) * slide.stride - slide.before
        place = offset + (by_channel(starts, len(shape), axis) + tap_places[axis] * slide.dilation)
        places.append(reshaped(place, (batch * shifts, taps * area)))
    x = reshaped(x, (batch * shifts, channels // shifts, *sizes))
    found = _sampled(x, places, "linear")
    if node.has(4):
        found *= reshaped(node.input(4), (batch * shifts, taps * area, 1))
    found = reshaped(found, (batch, shifts, taps, area, channels // shifts))
    columns = reshaped(network.transpose(found, (0, 3, 1, 4, 2)), (batch, area, 1, channels * taps))
    w = reshaped(w, (outputs, 1, 1, w.shape[1] * taps))
    y = network.convolution2d(columns, w, node.optional(3), groups=groups)
    return reshaped(network.transpose(y, (0, 3, 1, 2)), (batch, outputs, *shape))


@converts("RoiAlign")
def roi_align(node: Node) -> Value:
    network, mode = node.network, node.attribute("mode")
    require(mode in _POOLS, f"its mode must be avg or max, not {mode}")
    y = network.roi_align(
        network.transpose(node.input(0), (0, 2, 3, 1)),
        node.input(1) * node.attribute("spatial_scale"),
        node.input(2),
        size=(node.attribute("output_height"), node.attribute("output_width")),
        samples=[node.attribute("sampling_ratio")] * 2,
        function=_POOLS[mode],
        half_pixel=node.attribute("coordinate_transformation_mode") == "half_pixel",
    )
    return network.transpose(y, (0, 3, 1, 2))
