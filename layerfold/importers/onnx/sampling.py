"""Reading images at places that are computed, and that lie between their pixels."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.importers.onnx.elementwise import binary, unary
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.window import window_of
from layerfold.importers.refusals import supports
from layerfold.importers.values import by_channel, cast, counting, parts, reshaped
from layerfold.support.dimensions import greatest

Padding = Callable[[Value, int], Value]
"""From indices along an axis of this size to those that are read instead."""

# The pixels that are read along an axis, from the one before the place.
_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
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


def _sampled(
    x: Value, places: Sequence[Value], modes: Sequence[str], padding: Padding | None = None
) -> Value:
    """`[batch, points, channels]`, from `[batch, channels, ...]`. Without `padding` it is zeros.

    `places` has the coordinates in pixels along each axis, as `[batch, points]`, and `modes` how to
    interpolate along it.
    """
    network, (batch, channels, *sizes), (_, points) = x.network, x.shape, places[0].shape
    area = math.prod(sizes)
    offsets, weights, insides = [], [], []
    # Each axis has its taps along an axis of their own, so that all of them broadcast to a block.
    for axis, (place, size, mode) in enumerate(zip(places, sizes, modes, strict=True)):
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
    block = batch, math.prod(len(_TAPS[mode]) for mode in modes), points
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
    modes = [node.attribute("mode", "linear").removeprefix("bi")] * count
    y = _sampled(cast(x, FLOAT32), places, modes, paddings[node.attribute("padding_mode", "zeros")])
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
    found = _sampled(x, places, ["linear"] * len(sizes))
    if node.has(4):
        found *= reshaped(node.input(4), (batch * shifts, taps * area, 1))
    found = reshaped(found, (batch, shifts, taps, area, channels // shifts))
    columns = reshaped(network.transpose(found, (0, 3, 1, 4, 2)), (batch, area, 1, channels * taps))
    w = reshaped(w, (outputs, 1, 1, w.shape[1] * taps))
    y = network.convolution2d(columns, w, node.optional(3), groups=groups)
    return reshaped(network.transpose(y, (0, 3, 1, 2)), (batch, outputs, *shape))


@converts("RoiAlign")
def roi_align(node: Node) -> Value:
    """Each cell of each box is the mean of a grid of samples.

    Without a `sampling_ratio`, each box has a grid of its own, and all are padded to the finest.
    """
    x, boxes, network = node.input(0), node.input(1), node.network
    supports(node.attribute("mode") == "avg", "with the mode max")
    (images, channels, *sizes), count = x.shape, boxes.shape[0]
    is_shifted = node.attribute("coordinate_transformation_mode") == "half_pixel"
    left, top, right, bottom = parts(boxes * node.attribute("spatial_scale") - is_shifted / 2, 4, 1)
    cells = node.attribute("output_height"), node.attribute("output_width")
    places, weights = [], []
    for axis, (start, end) in enumerate([(top, bottom), (left, right)]):
        extent = end - start if is_shifted else network.activation(end - start, "clamp", min=1)
        cell = reshaped(extent / cells[axis], (count, 1, 1))
        if (most := node.attribute("sampling_ratio")) > 0:
            samples = cell.like(most)
        else:
            samples = unary(cell, "ceil")
            listed = network.pad(reshaped(samples, (count,)), [(0, 1)], 1)
            finest = cast(network.reduce(listed, [0], False, "max"), INT64)
            most = node.evaluator.sizes.defined(finest, "samples")
        steps, divisor = counting(network, most, FLOAT32), binary(samples, cell.like(1), "maximum")
        shares = by_channel(counting(network, cells[axis], FLOAT32), 2, 0) + (steps + 0.5) / divisor
        place = reshaped(start, (count, 1, 1)) + shares * cell
        is_read = network.logical_binary(
            network.comparison(network.activation(place, "clamp", min=-1), place, "equal"),
            network.comparison(place, place.like(sizes[axis]), "less_equal"),
            "and",
        )
        is_read = network.logical_binary(is_read, network.comparison(steps, samples, "less"), "and")
        shape = (count, 1, 1, *place.shape[1:]) if axis else (*place.shape, 1, 1)
        places.append(reshaped(_clamped(place, sizes[axis]), shape))
        weights.append(reshaped(cast(is_read, FLOAT32) / divisor, shape))
    # With the images stacked along a third axis, one batch of points reads them all.
    weight = weights[0] * weights[1]
    places.insert(0, by_channel(cast(node.input(2), FLOAT32), 5, 0))
    points = [
        reshaped(network.broadcast_to(x, weight.shape), (1, weight.type.size)) for x in places
    ]
    volume = reshaped(network.transpose(x, (1, 0, 2, 3)), (1, channels, images, *sizes))
    found = _sampled(volume, points, ("nearest", "linear", "linear"), _clamped)
    found = reshaped(found, (*weight.shape, channels)) * reshaped(weight, (*weight.shape, 1))
    return network.transpose(network.reduce(found, [2, 4]), (0, 3, 1, 2))
