"""Open sizes and sizes from data, compiled once and compared with ONNX Runtime."""

import numpy as np
import pytest

import layerfold as lf
from layerfold import onnx_backend
from layerfold.compiler import api
from tests.support.networks import assert_close
from tests.support.onnx import Graph, layers, onnx_runtime
from tests.support.open import ones, session

LENGTHS = 3, 1, 0, 17, 70


def agree(graph, outputs, calls):
    model = graph.model(outputs)
    peer, network = onnx_runtime(model), lf.load(model)
    run = session(network).run
    for inputs in calls:
        expected = peer.run(None, dict(zip(graph.feed, inputs, strict=True)))
        for results in run(inputs), lf.evaluate(network, inputs):
            for ours, theirs in zip(results, expected, strict=True):
                assert_close(ours, theirs)
    return network


def test_arithmetic_on_shapes_folds_away():
    g = Graph()
    x = g.open("batch", "length", 12)
    heads = g.Concat(g.Slice(g.Shape(x), [0], [2]), [3, 4], axis=0)
    y = g.Transpose(g.Transpose(g.Reshape(x, heads), perm=[0, 2, 1, 3]), perm=[0, 2, 1, 3])
    network = agree(g, g.Relu(g.Reshape(y, g.Shape(x))), [[g.noise(1, n, 12)] for n in (1, 9)])
    assert layers(lf.optimize(network)) == ["activation"]


def test_sizes_from_data():
    g = Graph()
    x, count = g.open("length"), g.input(1, dtype="int64")
    kept, one = g.Greater(x, 0.0), g.Squeeze(count)
    outputs = [
        g.NonZero(kept),
        g.Compress(x, kept),
        g.Range(1, one, 2),
        g.Slice(x, [1], count),
        g.Expand(g.Cast(g.Size(x), to=1), g.Concat(count, [2], axis=0)),
        *g.TopK(g.Concat(x, np.arange(9.0), axis=0), count, outputs=2),
        g.CumSum(x, 0),
    ]
    calls = [[g.noise(n), np.int64([k])] for n, k in zip(LENGTHS, (2, 9, 1, 0, 5), strict=True)]
    agree(g, outputs, [*calls, [-ones(5), np.int64([3])]])


def test_a_signal_is_resized():
    g = Graph()
    x, rounding = g.open(1, 3, "length"), {"nearest_mode": "floor"}
    long = g.Resize(x, "", [1, 1, 300.0], coordinate_transformation_mode="asymmetric", **rounding)
    outputs = [
        g.Resize(long, "", [1, 1, 1 / 300], mode="linear"),
        g.Resize(x, "", [1, 1, 2.0], mode="linear"),
    ]
    agree(g, outputs, [[g.noise(1, 3, n)] for n in (1, 4, 19)])


def test_suppression_gives_as_many_boxes_as_it_keeps():
    g = Graph()
    y = g.NonMaxSuppression(g.input(1, 30, 4), g.input(1, 2, 30), [5], [0.3], [0.5])
    boxes = np.sort(g.noise(1, 30, 2, 2), 2).reshape(1, 30, 4)
    agree(g, y, [[boxes, g.noise(1, 2, 30) + shift] for shift in (0, -1.5, -9)])


def decoder():
    """Attention over a cache, with two queries for each of its heads."""
    g = Graph()
    x, past = g.open(1, "new", 16), g.open(1, 2, "past", 8)
    g.declared["past.0"], g.feed["past.0"] = g.declared.pop(past), g.feed.pop(past)

    def heads(count):
        return g.Transpose(
            g.Reshape(g.MatMul(x, g.noise(16, 8 * count) / 4), [1, -1, count, 8]), perm=[0, 2, 1, 3]
        )

    g.Concat("past.0", heads(2), axis=2)
    g.nodes[-1].output[0] = "present.0"
    keys = g.Reshape(g.Expand(g.Unsqueeze("present.0", [2]), [1, 1, 2, 1, 1]), [1, 4, -1, 8])
    scores = g.Softmax(g.MatMul(heads(4), g.Transpose(keys, perm=[0, 1, 3, 2])))
    return g, g.model([g.MatMul(scores, keys), "present.0"])


@pytest.mark.parametrize("feedback", [True, {"present.0": "past.0"}])
def test_a_cache_that_is_fed_back(feedback, tmp_path):
    g, model = decoder()
    lf.compile(model, feedback=feedback, cache=False).save(path := tmp_path / "decoder.lfm")
    ours, peer = lf.Session(path), onnx_runtime(model)
    assert [x.shape for x in ours.inputs] == [(1, "new", 16)]
    assert len(ours.outputs) == 1
    for lengths in (5, 1, 1, 40, 1), (1, 2):
        past = ones(1, 2, 0, 8)
        for x in (g.noise(1, n, 16) for n in lengths):
            expected, past = peer.run(None, {"x0": x, "past.0": past})
            assert_close(ours.run([x])[0], expected)
        ours.reset()


def test_no_step_copies_the_cache(tmp_path):
    model = lf.compile(decoder()[1], feedback=True, dump=tmp_path)
    assert [each.grows for each in model.plan.carried] == [True]
    layers = [each.op for each in model.placement]
    assert layers.count("attention") == layers.count("append") == 1
    assert not {"broadcast_to", "concat"} & set(layers)


def test_sizes_are_fixed_and_opened_by_name():
    g = Graph()
    model = g.model(g.Add(g.open("batch", "length", 4), g.open("length", 4)))

    def shape(**shapes):
        return lf.load(model.SerializeToString(), shapes).outputs["t0_0"].type.spec("").shape

    assert shape() == (1, "length", 4)
    assert shape(length=16) == shape(x1=(16, 4)) == (1, 16, 4)
    assert shape(x0=("n", "length", 4)) == ("n", "length", 4)
    with pytest.raises(lf.InputError, match=r"lenght.*length"):
        shape(lenght=16)


def test_the_backend_compiles_an_open_model_once(monkeypatch):
    g, made, real = Graph(), [], api.compile
    monkeypatch.setattr(api, "compile", lambda *args: made.append(1) or real(*args))
    prepared = onnx_backend.prepare(g.model(g.Relu(g.open("batch", "length"))))
    for x in g.noise(1, 3), g.noise(2, 5), g.noise(4, 0):
        assert_close(prepared.run([x])[0], np.maximum(x, 0))
    assert len(made) == 1
