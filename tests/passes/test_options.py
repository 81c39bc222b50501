"""The passes that run only when they are asked for."""

import numpy as np

import layerfold as lf
from layerfold.dialect import Conversion, MultiplyAccumulate
from tests.support.networks import Cases, assert_close, small_classifier


def test_float16_inside_keeps_the_signature_and_nearly_the_answers():
    cases = small_classifier(dtype="float32")
    passes = ["default", "reduce-to-float16"]
    reduced = lf.optimize(cases.network, passes, check=True)
    wide = [op for op in reduced if op.result.type.dtype != "float16"]
    assert [op.result for op in wide] == list(reduced.outputs.values())
    assert sum(isinstance(op, Conversion) for op in reduced) == 2
    assert reduced.memory().constants * 2 == cases.network.memory().constants
    (exact,), (ours,) = lf.evaluate(cases.network, cases.inputs), cases.compiled(passes=passes)
    assert 0 < np.abs(ours - exact).max() < 5e-3
    assert ours.dtype == "float32"


def test_a_layer_whose_weights_float16_cannot_hold_stays():
    cases = Cases(0)
    network = cases.network
    x = network.fully_connected(cases.input((1, 2)), network.constant(np.float32([[1e6, 1]])))
    cases.output(x)
    (layer,) = (
        op for op in lf.optimize(network, "reduce-to-float16") if isinstance(op, MultiplyAccumulate)
    )
    assert layer.result.type.dtype == "float32"


def test_debug_layers_show_every_result_by_name():
    cases, seen = Cases(0), {}
    network = cases.network
    first = network.activation(cases.input((3,)), "abs", name="same")
    cases.output(network.softmax(first, name="same"))
    passes = ["insert-debug", "insert-debug", "default"]
    (y,) = lf.Session(lf.compile(network, passes=passes), debug=seen.__setitem__).run(cases.inputs)
    assert list(seen) == ["same", "same#2"]
    assert_close(seen["same"], np.abs(cases.inputs[0]))
    assert_close(seen["same#2"], y)
