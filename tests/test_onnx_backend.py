"""ONNX's Backend interface, and ONNX's own node tests."""

import warnings
from functools import cache

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.parser import parse_model

import layerfold as lf
from layerfold import onnx_backend
from layerfold.compiler import api
from layerfold.importers.onnx import CONVERTERS
from tests.support.onnx import Graph

RESHAPE = parse_model("""<ir_version: 9, opset_import: ["": 18]>
    g(float[N] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }""")


def test_it_specializes_only_where_it_must_and_once_for_each(monkeypatch):
    compiled, original = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *a: compiled.append(a) or original(*a))
    prepared = onnx_backend.prepare(RESHAPE)
    for size, shape in (6, (2, 3)), (6, (3, -1)), (4, (2, 2)):
        x = np.random.default_rng(size).random(size, np.float32)
        outputs = prepared.run({"x": x, "shape": np.int64(shape)})
        np.testing.assert_array_equal(outputs["y"], x.reshape(shape), strict=True)
    assert len(compiled) == 1
    graph = Graph()
    prepared = onnx_backend.prepare(
        graph.model(graph.ReduceSum(graph.input(2, 3), graph.input(1, dtype="int64")))
    )
    for axis in 0, 1, 0, 1:
        x = graph.noise(2, 3)
        np.testing.assert_allclose(
            prepared.run([x, np.int64([axis])])[0], x.sum(axis, keepdims=True), 1e-5
        )
    assert len(compiled) == 3


def test_the_other_entry_points():
    (y,) = onnx_backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.int32([1, -2])])
    assert y.tolist() == [-1, 2]
    assert onnx_backend.is_compatible(RESHAPE)
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(lf.InputError, match='"shape" must be an array of int64'):
        onnx_backend.run_model(RESHAPE, [np.float32([1]), np.int32([1, 1])])
    with pytest.raises(lf.UnsupportedError, match="StringNormalizer"):
        onnx_backend.run_node(helper.make_node("StringNormalizer", ["x"], ["y"]), [np.int32([1])])


@cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    # What a case expects of a random operator is one draw of numpy's.
    known = CONVERTERS.keys() - {"Bernoulli", "RandomUniformLike"}
    return [c for c in cases if all(node.op_type in known for node in c.model.graph.node)]


def passes(case):
    """False if it is declined."""
    for pair in case.data_sets:
        try:
            prepared = onnx_backend.prepare(case.model)
            inputs, expected = (
                [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in side]
                for side in pair
            )
            results = prepared.run(inputs)
        except lf.UnsupportedError:
            return False
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
            rtol = 2**-6 if ours.dtype.name == "bfloat16" else case.rtol
            wide = ours.astype(float), theirs.astype(float)
            # Each frequency is a sum of all samples, and a zero comes of their cancelling.
            is_spectrum = case.name.startswith(("test_dft", "test_stft"))
            atol = 1e-6 * abs(theirs).max() if is_spectrum else case.atol
            np.testing.assert_allclose(*wide, rtol, atol, err_msg=case.name)
    return True


@pytest.mark.parametrize(
    "name", ["test_reflect_pad", "test_onehot_with_bfloat16_values", "test_eyelike_with_dtype"]
)
def test_pads_from_data_and_rare_types(name):
    if not (found := [each for each in node_cases() if each.name == name]):
        pytest.skip("this release of onnx lacks the case")
    assert passes(found[0])


@pytest.mark.parametrize(
    "step",
    [pytest.param(100, id="sample"), pytest.param(1, id="all", marks=pytest.mark.conformance)],
)
def test_onnxs_node_tests(step):
    """Most of those that are declined have types such as double, float8 and string."""
    verdicts = list(map(passes, node_cases()[::step]))
    assert sum(verdicts) > 0.6 * len(verdicts)
