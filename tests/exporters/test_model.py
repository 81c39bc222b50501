"""What an exported file holds besides its layers, and what is refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import layerfold as lf
from layerfold.dialect import OPS, StandIn, Transpose
from layerfold.exporters.onnx import files
from tests.lowering.test_control import FLAG, VECTOR, X, function
from tests.support import transformers
from tests.support.export import check_export, exported, operators
from tests.support.networks import Cases, assert_close, small_classifier
from tests.support.onnx import imported, onnx_runtime


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_names_are_kept():
    network = lf.Network()
    x = network.input("ein Bild\n", lf.TensorType(("n", "h + 2", "h", 3)))
    x = network.convolution2d(x, x.like(np.ones((2, 1, 1, 3))), name="y")
    y = network.activation(network.activation(x, "relu", name="y"), "tanh", name='größe "1"')
    source = network.inputs["ein Bild\n"]
    network.add_outputs({"y": y, "twin": y, "ein Bild\n": source, "copy": source, "c": x.like(1)})
    before = network.text()
    model, _ = check_export(network, [np.ones((2, 5, 3, 3), "f")])
    named = {node.name: node.op_type for node in model.graph.node}
    assert (named["y"], named["y/Relu"], named['größe "1"']) == ("Conv", "Relu", "Tanh")
    sizes = model.graph.output[0].type.tensor_type.shape.dim
    assert [x.dim_param or x.dim_value for x in sizes] == ["n", "h + 2", "h", 2]
    assert network.text() == before


def test_only_the_input_of_an_image_model_is_transposed():
    assert operators(exported(small_classifier().network)).count("Transpose") == 1


def test_states_become_inputs_and_outputs():
    network = lf.Network()
    total, rows = network.state("sum", VECTOR, X), network.state("rows", lf.TensorType(["n", 3]))
    x = network.input("x", VECTOR)
    network.update_all({"sum": total + x, "rows": network.append(rows, network.reshape(x, (1, 3)))})
    network.output("y", total * x)
    model = exported(network)
    assert [x.name for x in model.graph.input] == ["x", "past.sum", "past.rows"]
    assert [y.name for y in model.graph.output] == ["y", "present.sum", "present.rows"]
    (first,) = (x for x in model.graph.initializer if x.name == "initial.sum")
    feed = {"x": X, "past.sum": onnx.numpy_helper.to_array(first), "past.rows": X[None]}
    assert np.array_equal(np.vstack(onnx_runtime(model).run(None, feed)), [X * X, 2 * X, X, X])
    session = lf.Session(lf.compile(imported(model, keeps_batch=True), feedback=True))
    assert np.array_equal([session.run([X])[0] for _ in range(3)], [0 * X, X * X, 2 * X * X])


def test_all_that_cannot_be_written_is_named_at_once(request):
    request.addfinalizer(lambda: OPS.pop("twist"))

    class Twist(Transpose, name="twist"):
        """A user's op, which only looks like ours."""

    def unknown(operator):
        return lambda n, x: n.build(StandIn, [x], operator, [VECTOR], name=operator.lower()).result

    def body(n, x, p):
        branches = (function(unknown(each), VECTOR) for each in ("Warp", "Blur"))
        return n.conditional(p, [unknown("Warp")(n, n.twist(x, (0,), name="t"))], *branches)

    Path("old.onnx").write_text("old")
    message = 'hold\n  Blur: "blur"\n  Warp: "warp" and 1 more\n  nn.twist: "t"\n'
    with pytest.raises(lf.UnsupportedError, match=message) as caught:
        function(body, VECTOR, FLAG).save("old.onnx")
    assert caught.value.missing == ("Blur", "Warp", "nn.twist")
    assert [(x.name, x.read_text()) for x in Path().iterdir()] == [("old.onnx", "old")]


def test_an_output_cannot_have_the_name_of_another_tensor():
    network = lf.Network()
    network.output("x", network.input("x", VECTOR) + 1)
    with pytest.raises(lf.NetworkError, match='two tensors the name "x"'):
        network.save("model.onnx")


def test_weights_that_a_protobuf_cannot_hold_lie_beside_it(monkeypatch):
    monkeypatch.setattr(files, "MOST_INLINE_BYTES", 9000)
    cases = Cases(0)
    x, blocks = cases.input((2, 96)), transformers.blockwise_weights(cases, 99, 96, 4, 32)[:2]
    cases.output(cases.network.fully_connected(x, cases.weights((33, 96), 0)))
    cases.output(cases.network.blockwise_fully_connected(x, *blocks))
    Path("big.onnx.data").mkdir()
    with pytest.raises(lf.FileError, match=r"big\.onnx\.data: cannot write"):
        cases.network.save("big.onnx")
    assert [x.name for x in Path().iterdir()] == ["big.onnx.data"]
    Path("big.onnx.data").rmdir()
    cases.network.save("big.onnx")
    assert Path("big.onnx").stat().st_size < 4096
    onnx.checker.check_model("big.onnx", full_check=True)
    cases.check(onnx_runtime("big.onnx").run(None, {"x1": cases.inputs[0]}))
    cases.check(lf.evaluate(lf.load("big.onnx"), cases.inputs))


def test_a_note_of_quantization_that_does_not_fit_is_ignored():
    cases = small_classifier()
    model = exported(cases.network)
    assert imported(model).sources[0].type == cases.network.sources[0].type
    scale, zero_point = model.graph.quantization_annotation[0].quant_parameter_tensor_names
    scale.value, zero_point.value = zero_point.value, scale.value
    again = imported(model)
    assert not again.sources[0].type.quantization
    assert_close(*(lf.evaluate(each, cases.inputs)[0] for each in (again, cases.network)))
