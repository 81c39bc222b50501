"""Whole files: the format's versions, bindings, shapes, and what is wrong with a file."""

import struct

import flatbuffers
import numpy as np
import pytest
from typer.testing import CliRunner

import layerfold as lf
from layerfold.importers.armnn import schema
from layerfold.tools.main import app
from tests.support.armnn import FLOAT, Graph, Slot, Type, pack, stored
from tests.support.armnn_layers import graph_of, views

X = np.arange(6, dtype="float32").reshape(2, 3)


def negated(shape=..., declared=None, **parts):
    graph = Graph()
    x, parts = graph.input(X, shape=shape, name="x"), {"descriptor": {"operation": "neg"}} | parts
    return graph.output(
        graph.add("ElementwiseUnary", [x], shapes=[declared], name="minus", **parts)
    )


@pytest.mark.parametrize("is_old", [False, True])
def test_ports_go_by_binding_id(is_old):
    graph = Graph(is_old)
    a, b, c = (graph.input(X, binding_id=n, name=x) for n, x in ((256, "a"), (-3, "a"), (9, "")))
    graph.output(graph.add("Subtraction", [a, b], name="less"), 7, "y").output(c, 2, "")
    network = lf.load(graph.write())
    assert [*network.inputs, *network.outputs] == ["a", "input9", "a_256", "output2", "y"]
    assert [op.name for op in network.ops] == ["less"]
    np.testing.assert_array_equal(lf.evaluate(network, [X, X + 1, X * 3]), [X + 1, X * 2])


def test_layers_and_slots_go_by_their_indices_in_any_order():
    expected = (graph := graph_of("lstm_whole-float32")).evaluate()
    for index in range(len(graph.layers)):
        graph.base(index)["inputs"].reverse()
        graph.base(index)["outputs"].reverse()
    graph.layers.reverse()
    np.testing.assert_equal(graph.evaluate(), expected)


def test_the_numbering_of_19_05():
    graph = Graph(is_old=True)
    codes = graph.add("Quantize", [graph.input(X)], [Type(2, 2.0, 1)])
    graph.output(graph.add("Dequantize", [codes]))
    graph.base(1)["type"], graph.base(2)["type"] = 35, 36
    for layers in schema.LAYERS_19_05, schema.LAYERS:
        (y,) = lf.evaluate(lf.load(graph.write(layers)), [X * 2])
        np.testing.assert_array_equal(y, X * 2)


def test_the_numbering_and_the_convolutions_of_19_02():
    graph = graph_of("old_depthwise_nhwc-float32")
    del graph.layers[1][1]["descriptor"]["dilation_x"]
    assert list(schema.LAYERS_19_02).index("Softmax") + 1 == 12
    results = lf.evaluate(lf.load(graph.write(schema.LAYERS_19_02)), graph.feeds)
    np.testing.assert_equal(results, graph.evaluate())


def test_stored_weights_beside_the_flag_for_inputs():
    """From 21.08 to 22.02, only FullyConnected had changed over."""
    expected = (graph := graph_of("old_convolution_nhwc-int8")).evaluate()
    graph.is_old = False
    np.testing.assert_equal(graph.evaluate(), expected)


def test_a_constant_of_an_old_file_is_not_taken_for_depthwise_weights():
    graph, data = Graph(is_old=True), X.reshape(1, 2, 3, 1)
    np.testing.assert_array_equal(graph.output(graph.constant(data)).evaluate(), [data])


def test_int8_constants_of_20_08():
    """It did not say which member of the union their data is."""
    graph = Graph(is_old=True)
    graph.output(graph.constant(np.int8([-1, 2]), Type("int8", 0.5)))
    layers = dict(schema.LAYERS)
    untagged = {"info": schema.TENSOR_INFO, "tag": np.uint8(0), "data": {"words": [np.int8(0)]}}
    layers["Constant"] = {"base": schema.BASE, "value": untagged}
    graph.layers[0][1]["value"]["data"] = {"words": [-1, 2]}
    assert lf.evaluate(lf.load(graph.write(layers)), [])[0].tolist() == [-1, 2]


@pytest.mark.parametrize("width", [4, 8])
def test_the_cache_of_the_nnapi_driver(width):
    digest = struct.pack("<Q", 0x9E3779B97F4A7C15)[:width]
    np.testing.assert_array_equal(lf.evaluate(lf.load(digest + negated().write()), [X]), [-X])


def test_an_overridden_input():
    graph = Graph()
    x = graph.input(np.int8([1, 2]), Type("int8", 1.0)).seen_as(Type("int8", 0.5, 1), (1, 2, 1))
    assert graph.output(graph.add("Dequantize", [x])).evaluate()[0].tolist() == [[[0], [0.5]]]


def test_an_overridden_input_in_place_of_a_reshape():
    graph = Graph()
    x = graph.input(X).seen_as(FLOAT, (3, 2))
    y = graph.add("Reduce", [x], descriptor={"axes": [1]})
    assert graph.output(y).evaluate()[0].tolist() == [1, 5, 9]


def test_a_scalar_has_one_axis():
    graph = Graph()
    total = graph.add("Reduce", [graph.input(X)], shapes=[()], descriptor={"axes": []})
    graph.output(graph.add("Addition", [total, graph.input(np.float32([2]), shape=())]))
    assert graph.evaluate()[0].tolist() == [17]


def test_unspecified_sizes_stay_open():
    content = negated((None, None), (None, None)).write()
    assert lf.load(content).inputs["x"].shape[0] == 1
    session = lf.Session(lf.compile(content, shapes={"x": ("n", "m")}))
    for x in X, X.T.copy():
        np.testing.assert_array_equal(session.run([x]), [-x])


def test_an_input_without_a_rank():
    with pytest.raises(lf.InputError, match='input "x" has no shape; give it with --shape'):
        lf.load(negated(None).write())
    np.testing.assert_array_equal(negated(None).evaluate(shapes={"x": (2, 3)}), [-X])


def test_another_batch():
    graph, sizes = Graph(), [{"values": each} for each in ((1, 1), (1, 2))]
    x, fields = graph.input(X, shape=(1, 3), name="x"), {"views": views([(0, 0), (0, 1)])}
    a, b = graph.add(
        "Splitter", [x], [FLOAT] * 2, [(1, 1), (1, 2)], descriptor=fields | {"sizes": sizes}
    )
    graph.output(graph.add("Concat", [b, a], shapes=[(1, 3)], descriptor=views([(0, 0), (0, 2)])))
    np.testing.assert_array_equal(graph.evaluate(shapes={"x": (2, 3)}), [np.roll(X, -1, 1)])


def test_declared_shapes():
    assert negated(declared=(2, 1, 3)).evaluate()[0].shape == (2, 1, 3)
    for shape, is_strict in ((2, 1, 3), True), ((3, 2), False):
        with pytest.raises(lf.NetworkError, match=r'"minus".* float32\[2x3\], but is declared'):
            negated(declared=shape).evaluate(validate_shapes=is_strict)


def test_the_size_of_a_transposed_convolution_is_the_declared_one():
    graph, fields = Graph(), {"stride_x": 2, "stride_y": 1}
    x, weights = graph.input(X[None, None, :1]), stored(np.ones((1, 1, 1, 1), "float32"))
    y = graph.add(
        "TransposeConvolution2d", [x], shapes=[(1, 1, 1, 6)], descriptor=fields, weights=weights
    )
    assert graph.output(y).evaluate()[0].ravel().tolist() == [0, 0, 1, 0, 2, 0]


def test_all_that_is_unknown_is_listed_at_once():
    graph = Graph()
    x = graph.input(X)
    for kind, fields in (99, None), ("Activation", {"function": 40}), ("Softmax", {1: 5}):
        x = graph.add(kind, [x], shapes=[(2, 3)], descriptor=fields)
    with pytest.raises(lf.UnsupportedError) as raised:
        lf.load(content := graph.output(x).write())
    assert list(raised.value.missing) == [
        "Activation with an unknown ActivationFunction (40)",
        "Softmax with an unknown field 3 in its descriptor",
        "layer type 99",
    ]
    assert [op.mnemonic for op in lf.load(content, stand_ins=True).ops] == ["stand_in"] * 3


def test_a_later_version_is_refused():
    with pytest.raises(lf.UnsupportedError, match="too new: it has version 2 of its weights"):
        lf.load(negated().write(versions={"weights_layout": 2}))


def connected(source):
    def damage(graph):
        graph.base(1)["inputs"][0]["source"] = source

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (connected((1, 0)), 'layer "minus" depends on itself'),
        (connected((0, 1)), 'layer "minus" reads an output that no layer has'),
        (connected((7, 0)), 'layer "minus" reads an output that no layer has'),
        (lambda graph: graph.base(1).update(index=0), "two layers have the same index"),
        (lambda graph: graph.base(1).update(inputs=[]), '"minus".*needs 1 input'),
        (lambda graph: graph.layers.pop(), "it has no Output layer"),
        (lambda graph: graph.add("Constant", []), '"Constant3".*needs data'),
        (
            lambda graph: graph.output(graph.add("Constant", [], shapes=[(7,)], value=stored(X))),
            r'"Constant3".*24 bytes are not float32\[7\]',
        ),
        (
            lambda graph: graph.add("Convolution2d", [Slot(0)]),
            '"Convolution2d3".*lacks its weights',
        ),
        (
            lambda graph: graph.add("Concat", [Slot(0)] * 2, descriptor=views([(0, 0), (1, 0)])),
            '"Concat3".*must fill a box',
        ),
    ],
)
def test_an_invalid_network(damage, message):
    damage(graph := negated())
    with pytest.raises(lf.NetworkError, match=message):
        lf.load(graph.write())


def test_a_file_cut_short_anywhere(tmp_path):
    content, path = negated().write(), tmp_path / "cut.armnn"
    for size in range(1, len(content) - 4):  # It ends with a name's terminator and padding.
        path.write_bytes(content[:size])
        with pytest.raises(lf.FileError, match=r"cut\.armnn: .*damaged"):
            lf.load(path)


def test_a_misnamed_tflite_model(tmp_path):
    (path := tmp_path / "model.armnn").write_bytes(b"\x1c\0\0\0TFL3" + bytes(64))
    with pytest.raises(lf.FileError, match="it is a TFLite model"):
        lf.load(path)


def test_tables_that_are_listed_many_times_are_not_read_for_ever():
    builder, described = flatbuffers.Builder(), schema.graph(schema.LAYERS)
    base = {"inputs": [{"index": 0}] * 3000}
    layer = pack(builder, described["layers"][0], {"layer": ("Addition", {"base": base})})
    builder.StartVector(4, 3000, 4)
    for _ in range(3000):
        builder.PrependUOffsetTRelative(layer)
    layers = builder.EndVector()
    builder.StartObject(3)
    for slot in range(3):
        builder.PrependUOffsetTRelativeSlot(slot, layers, 0)
    builder.Finish(builder.EndObject())
    with pytest.raises(lf.FileError, match="damaged"):
        lf.load(bytes(builder.Output()))


def test_the_command(tmp_path):
    (model := tmp_path / "minus.armnn").write_bytes(negated().write())
    np.save(x := tmp_path / "x.npy", X)
    arguments = ["run", model, "-i", x, "-o", tmp_path / "y.npz"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    np.testing.assert_array_equal(list(np.load(tmp_path / "y.npz").values()), [-X])
