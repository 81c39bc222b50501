"""Real models, exported: in ONNX Runtime with its optimizations on, and imported again."""

import numpy as np
import onnxruntime
import pytest

import layerfold as lf
from tests.support.corpus import sample
from tests.support.export import exported
from tests.support.machine import CORPUS
from tests.support.onnx import imported
from tests.support.tflite import call, litert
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


@pytest.mark.parametrize("path", MODELS)
def test_it_gives_the_same_answers(path):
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
    for each in network, lf.optimize(network):
        model = exported(each)
        peer = onnxruntime.InferenceSession(model.SerializeToString())
        results = peer.run(None, feed | states), lf.evaluate(imported(model), feed | states)
        for index, (wanted, theirs, ours) in enumerate(zip(expected, *results, strict=False)):
            if (gap := distance(theirs, wanted)) > (0.08 if rounds else 2e-4):
                # Where one step grows from layer to layer, the model's own engine drifts as far.
                assert (rounds, path.suffix) == (True, ".tflite")
                assert gap <= distance(call(litert(path), list(feed.values()))[index], wanted)
            assert distance(ours, wanted) <= 2e-4
