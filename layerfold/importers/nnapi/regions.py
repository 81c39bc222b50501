"""What a two-stage detector computes for each of its boxes."""

import math

import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import FLOAT16, FLOAT32
from layerfold.importers.nnapi.boxes import check_order, checked, corners, listed_boxes, shaped
from layerfold.importers.nnapi.node import Node, Results, converts
from layerfold.importers.values import cast, parts, reshaped

# How many pixels from the greatest one a keypoint may lie.
_FURTHEST = 1.5


@converts("ROI_ALIGN", "T R I i2 f2 i2 b > T", "FQ")
@converts("ROI_POOLING", "T R I i2 f2 b > T", "FQ")
def roi(node: Node) -> Results:
    network, size = node.network, [node.scalar(place, "size") for place in (3, 4)]
    ratios = np.array([node.scalar(place, "ratios") for place in (6, 5)] * 2, FLOAT32)
    require(all(0 < each < math.inf for each in ratios), "its ratios must be positive")
    boxes = checked(listed_boxes(node.real(1))) * (1 / ratios)

    def layer(x: Value) -> Value:
        (start, end), extents = corners(boxes), network.sizes(x.shape[2:0:-1], (2,))
        limits = cast(extents, FLOAT32)
        outside = network.elementwise_binary(0 - start, end - limits, "maximum")
        check_order(outside, outside.like(0), "a box reaches outside its image")
        if node.operator == "ROI_POOLING":
            return network.roi_pool(x, boxes, node.input(2), size)
        # A box that starts beyond the last pixel reads that pixel, and no zeros.
        start = network.elementwise_binary(start, limits - 1, "minimum")
        samples = [node.scalar(place, "sampling ratios") for place in (7, 8)]
        return network.roi_align(x, network.concat([start, end], 1), node.input(2), size, samples)

    return node.stored(node.in_nhwc(node.count - 1, layer, node.real(0)))


@converts("HEATMAP_MAX_KEYPOINT", "T R b > T R", "FQ")
def heatmap_max_keypoint(node: Node) -> Results:
    """The peak of a quadratic through each map's greatest pixel and its eight neighbours."""
    network, maps = node.network, node.as_nhwc(2, node.real(0))
    count, side, _, points = maps.shape
    maps = network.transpose(shaped(maps, (count, side, side, points), "maps"), (0, 3, 1, 2))
    require_at_least(side, 2, "its maps must have at least 2 by 2 pixels")
    start, end = corners(
        reshaped(checked(shaped(node.real(1), (count, 4), "boxes")), (count, 1, 4))
    )
    best = network.arg_min_max(reshaped(maps, (count, points, 1, side * side)), "max")
    row, wide = best / side, side + 2
    column = best - row * side

    mirrored = network.pad(maps, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="reflect")
    down, across = map(best.like, np.divmod(np.arange(9), 3))
    places = (row + down) * wide + column + across
    grid = network.gather(reshaped(mirrored, (count, points, wide * wide)), places, 2, 2, "lenient")
    score, shift = _peak(grid, 1e-3 if node.element.dtype == FLOAT16 else 1e-5)
    share = (cast(network.concat([column, row], 2), FLOAT32) + shift + 0.5) / side
    return node.stored(reshaped(score, (count, points)), share * (end - start) + start)


def _peak(grid: Value, tolerance: float) -> tuple[Value, Value]:
    """Its height and its `(x, y)`, by a step of Newton's method from the middle of `[..., 9]`."""
    network = grid.network
    up_left, up, up_right, left, middle, right, down_left, down, down_right = parts(grid, 9, 2)

    def size(x: Value) -> Value:
        return network.elementwise_unary(x, "abs")

    dx, dy = (right - left) * 0.5, (down - up) * 0.5
    xx, yy = left - middle * 2 + right, up - middle * 2 + down
    xy = (down_right - down_left - up_right + up_left) * 0.25
    determinant = (diagonal := xx * yy) - xy * xy
    is_flat = network.comparison(size(determinant), diagonal * tolerance + tolerance, "less")
    x, y = (
        network.select(is_flat, grid.like(0), each / determinant)
        for each in (xy * dy - yy * dx, xy * dx - xx * dy)
    )
    reach = network.elementwise_binary(size(x), size(y), "maximum")
    scale = _FURTHEST / network.activation(reach, "clamp", _FURTHEST)
    x, y = x * scale, y * scale
    curve = ((xx * x + xy * y) * x + (xy * x + yy * y) * y) * 0.5
    height = network.select(is_flat, middle, middle + dx * x + dy * y + curve)
    return height, network.concat([x, y], 2)
