"""Shaders give the reference's answers. Lavapipe shows that, and nothing of their speed."""

import re

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import Activation
from layerfold.lowering import Tensor, create, lowering
from tests.support import layers
from tests.support.machine import needs_vulkan, run_as_mali
from tests.support.networks import Cases, small_classifier
from tests.test_layer_set import NAMES, OURS, add_layer


@pytest.fixture(autouse=True)
def _device():
    needs_vulkan()


@pytest.mark.conformance
def test_every_layer_runs_on_the_gpu_unless_it_is_sequential():
    cases = Cases(0)
    for name in sorted({*NAMES, *OURS} - {"stand_in", "debug"}):
        add_layer(cases, name)
    model = lf.compile(cases.network, [gpu := needs_vulkan(), "host"], cache=False)
    cases.check(lf.Session(model).run(cases.inputs))
    reasons = {row.declined.get(gpu, "copies") for row in model.placement}
    assert all(re.search("sequential|depends? on data|copies", reason) for reason in reasons)


def test_64_bit_arithmetic_where_it_is_emulated(tmp_path):
    cases = Cases(0, "int16")
    network, wide = cases.network, cases.feed(np.int64([[2**40, -(2**35), -7], [5, 2**31, -1]]))
    cases.output(layers.fully_connected(cases))
    cases.output(network.arg_min_max(cases.feed(cases.data((3, 50), "float32")), "max"))
    cases.output(network.pad(wide * 3, [(1, 0), (0, 1)], -1))
    far = cases.feed(np.float32(2.0) ** np.arange(10, 120, dtype=np.float32) * np.float32(1.1))
    cases.output(network.elementwise_unary(far, "sin"))
    cases.output(network.elementwise_unary(cases.feed(np.float32([0.5, 1.5, -2.6])), "round"))
    cases.check(run_as_mali(lf.compile(cases.network, "mali-g715"), cases.inputs, tmp_path))


def test_a_layer_and_its_padding_bias_and_clamp_are_one_dispatch():
    text = lf.emit(small_classifier(dtype="float32").network, "flow", "mali-g610", elide=True)
    assert text.count("= flow.dispatch ") == 5


def test_what_a_lowering_emits_in_other_dialects_is_left_to_iree():
    @lowering
    def named(op: Activation, x):
        return Tensor(create("math.absf", [x.mlir], [x.mlir.type]).result, x.shape, x.dtype)

    cases = Cases(0)
    cases.output(cases.network.activation(cases.input((3, 8)) * 2, "abs") + 1)
    cases.check(cases.compiled("vulkan", plugins=named))


def test_float16_is_stored_where_it_is_asked_for():
    cases = small_classifier(dtype="float32")
    model = lf.compile(cases.network, "vulkan", float16=True)
    assert "shaderFloat16" in model.target.features
    assert lf.compile(cases.network, "vulkan").target.features == ()
    (ours,), (exact,) = (
        lf.Session(model).run(cases.inputs),
        lf.evaluate(cases.network, cases.inputs),
    )
    assert 0 < np.abs(ours - exact).max() < 5e-3
