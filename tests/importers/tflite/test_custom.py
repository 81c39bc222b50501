"""Custom operators that LiteRT's builtin kernels lack."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import Cases, assert_close
from tests.support.tflite import Graph


@pytest.mark.parametrize(("padding", "size"), [(1, (8, 15)), (2, (9, 16))])
def test_mediapipes_transpose_convolution(padding, size, agrees):
    graph, cases = Graph(), Cases(0)
    factors = [graph.constant(cases.data(shape)) for shape in ((5, 3, 4, 2), 5)]
    inputs, options = [graph.input((1, 4, 5, 2)), *factors], np.int32([padding, 3, 2]).tobytes()
    graph.operator("Convolution2DTransposeBias", inputs, graph.tensor((1, *size, 5)), options)
    agrees(graph, [cases.data((1, 4, 5, 2))], kernels="AUTO")


@pytest.mark.parametrize(("name", "reduce"), [("MaxPool3D", np.max), ("AveragePool3D", np.mean)])
def test_pooling_in_three_dimensions(name, reduce, tmp_path):
    graph, x = Graph(), Cases(0).data((1, 3, 4, 6, 2))
    options = {"ksize": [1, 2, 4, 3, 1], "strides": [1, 2, 4, 3, 1], "padding": "SAME"}
    graph.operator(name, [graph.input(x.shape)], graph.tensor([]), options)
    (ours,) = lf.evaluate(lf.load(graph.save(tmp_path / "model.tflite")), [x])
    slabs = [reduce(slab.reshape(-1, 2, 3, 2), (0, 2)) for slab in (x[0, :2], x[0, 2:])]
    assert_close(ours, np.reshape(slabs, (1, 2, 1, 2, 2)))


@pytest.mark.parametrize(
    ("options", "message"), [({"ksize": [1] * 5}, "'strides' is missing"), (b"\xff", "damaged")]
)
def test_options_that_are_missing_or_damaged(options, message, tmp_path):
    graph = Graph()
    graph.operator("MaxPool3D", [graph.input((1,) * 5)], graph.tensor([]), options)
    with pytest.raises(lf.NetworkError, match=message):
        lf.load(graph.save(tmp_path / "model.tflite"))
