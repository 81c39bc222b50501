"""Real models, exported: in ONNX Runtime with its optimizations on, and imported again."""

import numpy as np
import onnxruntime
import pytest

import layerfold as lf
from tests.support.corpus import Layers, sample
from tests.support.export import exported
from tests.support.machine import CORPUS
from tests.support.onnx import imported
from tests.test_onnx_corpus import SHAPES

QUICK = "mnist", "mlperf_kws_dscnn_int8", "mnist_lstm_int8"
MODELS = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.conformance] * (path.stem not in QUICK))
    for path in sorted([*CORPUS.glob("*/*.onnx"), *CORPUS.glob("*/*.tflite")])
]


def distance(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    gap, scale = ours.astype(float) - theirs, theirs.astype(float)
    if theirs.dtype.kind in "iu" and theirs.itemsize <= 2:
        gap, scale = gap * (np.abs(gap).max() > 1), scale - np.median(scale)
    return np.linalg.norm(gap) / max(np.linalg.norm(scale), 1e-3)


def assert_each_layer_agrees(source, inputs, path):
    """In some models, one step grows from layer to layer, also between LiteRT's own kernels."""
    (arrays,) = Layers(source, [inputs], path).feeds
    network = lf.load(path)
    feed = dict(zip(network.inputs, arrays, strict=True))
    found = onnxruntime.InferenceSession(exported(network).SerializeToString()).run(None, feed)
    for theirs, wanted in zip(found, lf.evaluate(network, feed), strict=True):
        steps = int(wanted.dtype.kind in "iu" and wanted.itemsize <= 2)
        np.testing.assert_allclose(theirs.astype(float), wanted, 1e-5, steps or 1e-6)


@pytest.mark.parametrize("path", MODELS)
def test_it_gives_the_same_answers(path, tmp_path):
    """The reference, which other tests hold to each model's own engine, says what they are."""
    network = lf.load(path)
    feed = {
        name: sample(x.type.with_shape(SHAPES.get(path.stem, {}).get(name, x.shape)))
        for name, x in network.inputs.items()
    }
    feed |= {"sr": np.array(16000)} if "sr" in feed else {}
    states = {f"past.{name}": state.initial for name, state in network.states.items()}
    expected = lf.evaluate(network, feed)
    rounds = any(
        y.type.quantization or y.type.dtype == "float16" for op in network for y in op.results
    )
    tolerance = 0.08 if rounds else 2e-4
    for each in network, lf.optimize(network):
        model = exported(each)
        peer = onnxruntime.InferenceSession(model.SerializeToString())
        results = peer.run(None, feed | states), lf.evaluate(imported(model), feed | states)
        assert max(map(distance, results[1], expected)) <= 2e-4
        if max(map(distance, results[0], expected)) <= tolerance:
            continue
        if path.suffix == ".onnx":  # ONNX Runtime may round that much in the original too.
            original = onnxruntime.InferenceSession(path).run(None, feed)
            assert max(map(distance, results[0], original)) <= tolerance
        else:
            assert rounds
            assert_each_layer_agrees(path, list(feed.values()), tmp_path / "layers.tflite")
