"""The inverse and the hyperbolic functions, over the whole range of float32."""

import numpy as np

import layerfold as lf
from tests.support.onnx import Graph, imported, onnx_runtime

NAMES = "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh"


def test_each_is_accurate_relative_to_its_result():
    g, near = Graph(), np.geomspace(1e-7, 1, 100)
    sizes = np.r_[0, np.geomspace(1e-30, 3e38, 999), 1 - near, 1 + near, 0:12:0.01, 89, np.inf]
    x = g.input(data=np.float32([*sizes, *-sizes, np.nan]))
    model = g.model([getattr(g, name)(x) for name in NAMES])
    network, expected = imported(model), onnx_runtime(model).run(None, g.feed)
    compiled = lf.Session(lf.compile(network, cache=False)).run(g.feed)
    for results in lf.evaluate(network, g.feed), compiled:
        for name, ours, theirs in zip(NAMES, results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=name)
