"""Past a limit, a model is refused by name, and before the work that it would take."""

import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import layerfold as lf
from layerfold import nnapi
from layerfold.support import limits
from tests.support.machine import ROOT
from tests.support.nnapi import adder
from tests.support.tflite import Graph

TOO_MANY = "more than 250,000 layers"


@pytest.mark.parametrize("suffix", [".tflite", ".onnx", ".json", ".mlir", ".mlirbc", ".lfm"])
def test_a_huge_file_is_not_read(suffix, tmp_path):
    with (path := tmp_path / f"model{suffix}").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(lf.FileError, match="LAYERFOLD_FILE_MEGABYTES"):
        lf.load(path)


def test_a_file_that_never_ends_or_never_begins(tmp_path):
    (tmp_path / "zeros.onnx").symlink_to("/dev/zero")
    os.mkfifo(tmp_path / "pipe.onnx")
    for path in tmp_path.iterdir():
        with pytest.raises(lf.FileError, match="not a regular file"):
            lf.load(path)


@pytest.mark.parametrize("call", [lf.load, lf.Session])
def test_an_archive_counts_as_it_would_be_unpacked(call, tmp_path, monkeypatch):
    (path := tmp_path / "model.lfm").write_bytes(
        (ROOT / "tests/fixtures/version1.lfm").read_bytes()
    )
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("plugins.json", b" " * (3 << 20))
    monkeypatch.setenv("LAYERFOLD_FILE_MEGABYTES", "2")
    with pytest.raises(lf.FileError, match="it holds 3 MB, and the limit is 2"):
        call(path)


def test_axes_and_elements():
    network, shape = lf.Network(), (2, *[1] * 30, 3)
    x = network.input("x", lf.TensorType(shape))
    network.output("y", network.transpose(x + x, range(31, -1, -1)))
    array = np.arange(6, dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(lf.Session(lf.compile(network)).run([array])[0], 2 * array.T)
    with pytest.raises(lf.NetworkError, match="33 axes, and the limit is 32"):
        network.reshape(x, (1, *shape))
    with pytest.raises(lf.NetworkError, match="over 2,147,483,647 elements"):
        lf.TensorType((1 << 16, 1 << 15))


def tflite_calls(path, depth, fan):
    graphs = [main := Graph(), *(Graph(main) for _ in range(depth))]
    for graph in graphs[:-1]:
        x = graph.input([1])
        for _ in range(fan):
            fields = {"decompositionSubgraphIndex": graph.index + 1}
            x = graph.operator(
                "STABLEHLO_COMPOSITE", [x], graph.tensor([1]), "StableHLOComposite", **fields
            )
    graphs[-1].operator("NEG", [graphs[-1].input([1])], graphs[-1].tensor([1]))
    return main.save(path / "model.tflite")


def onnx_calls(path, depth, fan):
    def body(level):
        name, domain = ("Neg", "") if level == depth else (f"f{level + 1}", "own")
        return [helper.make_node(name, [f"x{i}"], [f"x{i + 1}"], domain=domain) for i in range(fan)]

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    functions = [
        helper.make_function("own", f"f{level}", ["x0"], [f"x{fan}"], body(level), opsets)
        for level in range(1, depth + 1)
    ]
    ends = ([helper.make_tensor_value_info(f"x{i}", 1, [1])] for i in (0, fan))
    graph = helper.make_graph(body(0), "main", *ends)
    onnx.save(helper.make_model(graph, opset_imports=opsets, functions=functions), path / "m.onnx")
    return path / "m.onnx"


@pytest.mark.parametrize("calls", [tflite_calls, onnx_calls])
def test_a_graph_counts_each_time_that_it_is_called(calls, tmp_path):
    assert lf.evaluate(lf.load(calls(tmp_path, 16, 1)), [np.float32([2])])[0] == -2
    with pytest.raises(lf.NetworkError, match=TOO_MANY):
        lf.load(calls(tmp_path, 12, 10))
    with pytest.raises(lf.NetworkError, match="nested over 16 deep"):
        lf.load(calls(tmp_path, 17, 1))


def test_nnapi_subgraphs_count_so_too():
    inner = adder()
    for _ in range(12):
        model = nnapi.Model()
        x = first = model.add_operand("TENSOR_FLOAT32", (2, 2))
        flag = model.add_operand("TENSOR_BOOL8", [1], value=[True])
        branch = model.add_operand("SUBGRAPH", value=inner)
        for _ in range(2):
            y = model.add_operand("TENSOR_FLOAT32", (2, 2))
            model.add_operation("IF", [flag, branch, branch, x], [x := y])
        model.identify_inputs_and_outputs([first], [x])
        inner = model
    with pytest.raises(nnapi.DriverError, match=TOO_MANY) as caught:
        nnapi.Driver(["reference"]).prepare_model(inner)
    assert caught.value.status == nnapi.Status.INVALID_ARGUMENT


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_the_layers_of_saved_networks(suffix, monkeypatch):
    monkeypatch.setattr(limits, "MOST_LAYERS", 2)
    with pytest.raises(lf.NetworkError, match="more than 2 layers"):
        lf.load(ROOT / f"tests/fixtures/version1_control{suffix}")


@pytest.mark.parametrize("opening", ["[", "{a = ", "tuple<", "(", '["]", '])
def test_brackets_that_would_overflow_the_parsers_stack(opening):
    with pytest.raises(lf.FileError, match="nested over 256 deep"):
        lf.Network.parse("module attributes {a = " + opening * 100_000)


def test_brackets_in_names_and_comments_do_not_count():
    network = lf.Network()
    network.output(name := '\\"[' * 300, network.input("x", lf.TensorType([1])))
    assert list(lf.Network.parse(f"// {'(' * 300}\n{network.text()}").outputs) == [name]


def test_deep_json(tmp_path):
    (path := tmp_path / "model.json").write_text("[" * 100_000)
    with pytest.raises(lf.LayerfoldError, match="not JSON"):
        lf.load(path)
