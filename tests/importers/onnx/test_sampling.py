"""Reading between pixels, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

from tests.support.onnx import Graph

PADDINGS = "zeros", "border", "reflection"


def samples(g, x, grid, modes):
    return [
        g.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=aligns)
        for mode, padding, aligns in product(modes, PADDINGS, (0, 1))
    ]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_images(mode):
    g = Graph(opset=20)
    g.check(samples(g, g.input(2, 3, 4, 5), g.input(2, 6, 7, 2), [mode]), compiled=mode == "cubic")


def test_volumes():
    g = Graph(opset=20)
    g.check(samples(g, g.input(2, 3, 2, 4, 5), g.input(2, 3, 2, 4, 3), ["nearest", "linear"]))


def test_open_sizes():
    g = Graph(opset=16)
    x, grid = g.input(2, 3, 4, 5), g.input(2, 6, 1, 2)
    outputs = [g.GridSample(x, grid, mode="bilinear", padding_mode=each) for each in PADDINGS]
    shapes = {x: ["n", "c", "h", "w"], grid: ["grids", "points", 1, 2]}
    g.check_open(outputs, shapes, {x: g.noise(1, 9, 1, 7), grid: g.noise(1, 21, 1, 2)})


def test_deformable_convolution():
    g = Graph()
    x, w, offsets = g.input(2, 6, 5, 7), g.noise(4, 3, 2, 3), g.input(2, 36, 3, 4)
    fields = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "offset_group": 3}
    y = g.DeformConv(x, w, offsets, g.noise(4), g.input(2, 18, 3, 4), group=2, **fields)
    g.check(y, compiled=True)


@pytest.mark.parametrize(
    ("opset", "fields"),
    [
        (16, {"sampling_ratio": 2}),
        (10, {"mode": "max"}),
        (10, {"sampling_ratio": 3}),
        (19, {"mode": "max", "sampling_ratio": 2}),
        (19, {"coordinate_transformation_mode": "half_pixel"}),
        (16, {"coordinate_transformation_mode": "output_half_pixel"}),
    ],
)
@pytest.mark.sampled(2)
def test_roi_align(opset, fields):
    g = Graph(opset)

    def boxes(count):
        corners = np.sort(g.random.uniform(-6, 24, (count, 2, 2)), 1).astype(np.float32)
        corners[:1] = [[-150, -90], [170, 200]]
        return {"x1": corners.reshape(count, 4), "x2": g.random.integers(0, 2, count)}

    operands = g.input(2, 3, 7, 9), *(g.input(data=each) for each in boxes(25).values())
    y = g.RoiAlign(*operands, output_height=2, output_width=3, spatial_scale=0.5, **fields)
    g.check(y)
    shapes = {"x0": ["n", 3, "h", "w"], "x1": ["boxes", 4], "x2": ["boxes"]}
    g.check_open(y, shapes, boxes(0), boxes(3) | {"x0": g.noise(3, 3, 1, 12)})
