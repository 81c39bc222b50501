"""LiteRT's generator is another, so only the distributions can be compared."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.tflite import Graph, litert, outputs


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
def test_the_mean_and_the_spread_are_litert_s(name, tmp_path):
    graph = Graph()
    if name == "MULTINOMIAL":
        logits = graph.constant(np.float32([[0, 2, 1], [3, -9, 2]]))
        inputs, y = [logits, graph.integers(8000)], graph.tensor([], "int64")
    else:
        inputs, y = [graph.integers([2, 8000])], graph.tensor([])
    graph.operator(name, inputs, y, "Random", seed=1, seed2=-2)
    path = graph.save(tmp_path / "model.tflite")
    (ours,), (theirs,) = lf.evaluate(lf.load(path), []), outputs(litert(path, []))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for measure in np.mean, np.std:
        np.testing.assert_allclose(measure(ours, 1), measure(theirs, 1), atol=0.05)
