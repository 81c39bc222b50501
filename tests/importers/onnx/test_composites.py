"""Operators that are spelled out in several layers, and those on bits, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

import layerfold as lf
from tests.support.onnx import Graph


def test_cumulative_products():
    g = Graph(opset=26)
    x, flags = g.input(3, 11), product((0, 1), repeat=2)
    g.check([g.CumProd(x, np.int32(-1), exclusive=a, reverse=b) for a, b in flags])


def test_reversed_sequences():
    g = Graph()
    x, lengths = g.input(3, 3, 2), g.input(data=[1, 3, 2])
    outputs = [g.ReverseSequence(x, lengths, batch_axis=i, time_axis=1 - i) for i in (0, 1)]
    other = {x: g.noise(2, 2, 2), lengths: np.int64([2, 0])}
    g.check_open(outputs, {x: ["n", "n", 2], lengths: ["n"]}, other)


def test_unpooling():
    g, fields = Graph(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = g.input(2, 3, 5, 4)
    y = g.MaxUnpool(*g.MaxPool(x, outputs=2, **fields), g.Shape(x), **fields)
    g.check([y, g.MaxUnpool(*g.MaxPool(g.input(1, 2, 4, 6), outputs=2, **fields), **fields)])


def test_columns_to_an_image():
    g, fields = Graph(), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    y = g.Col2Im(x := g.input(2, 18, 12), [5, 7], [2, 3], **fields)
    g.check_open(y, {x: ["batch", 18, 12]}, {x: g.noise(1, 18, 12)})


def test_determinants():
    g = Graph()
    singular = g.input(data=np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]]))
    g.check([g.Det(g.input(2, 3, 4, 4)), g.Det(g.input(1, 1)), g.Det(singular)], compiled=True)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 7])])
def test_writing_to_a_cache(mode, starts):
    g = Graph(opset=24)
    g.check(g.TensorScatter(g.input(2, 3, 5, 4), g.input(2, 3, 2, 4), starts, mode=mode))


def test_bits():
    g, outputs = Graph(), []
    for dtype in "int8", "uint8", "int64":
        a, b = g.input(3, 9, dtype=dtype), g.input(9, dtype=dtype)
        outputs += g.BitwiseAnd(a, b), g.BitwiseOr(a, b), g.BitwiseXor(a, b), g.BitwiseNot(a)
    a, counts = g.input(3, 8, dtype="uint8"), np.arange(8, dtype=np.uint8)
    outputs += (g.BitShift(a, counts, direction=each) for each in ("LEFT", "RIGHT"))
    g.check(outputs, compiled=True)


def test_a_shift_that_is_too_far_leaves_only_the_sign():
    network, inputs = lf.Network(), [np.int32([-5, 5, -5, 5, -5]), np.int32([1, 32, 32, -1, 99])]
    operands = network.add_inputs(dict.fromkeys("ab", lf.TensorType((5,), "int32")))
    network.add_outputs({x: network.bitwise(*operands, x) for x in ("left_shift", "right_shift")})
    for results in lf.evaluate(network, inputs), lf.Session(lf.compile(network)).run(inputs):
        assert np.array(results).tolist() == [[-10, 0, 0, 0, 0], [-3, 0, -1, 0, -1]]


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(is_sorted):
    g = Graph()
    x = g.input(data=g.random.integers(-4, 5, (3, 7)))
    feeds = ({x: g.random.integers(-4, 5, (rows, 7))} for rows in (0, 1, 9))
    g.check_open(g.Unique(x, sorted=is_sorted, outputs=4), {x: ["rows", 7]}, *feeds)
