import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import layerfold as lf
from tests.support.tflite import Graph, litert


def convolution(graph, x, weights):
    return graph.operator("CONV_2D", [x, weights], graph.tensor([]), "Conv2D", strideH=1, strideW=1)


def image_model(path, signature=None):
    graph = Graph()
    x = graph.input((1, 4, 4, 3), name="image", shapeSignature=signature)
    x = convolution(graph, x, graph.constant(np.ones((2, 1, 1, 3), "f")))
    graph.operator("MEAN", [x, graph.integers([1])], graph.tensor([], name="scores"), "Reducer")
    return graph.save(path / "model.tflite")


def test_everything_that_is_missing_is_listed_at_once(tmp_path):
    graph = Graph()
    x = graph.input((1, 2, 2, 3))
    for name in "SKIP_GRAM", "RELU", "SKIP_GRAM", "My\x1bOp":
        x = graph.operator(name, [x], graph.tensor((1, 2, 2, 3)))
    graph.operator("TRANSPOSE", [x, graph.input((4,), "int32")], graph.tensor([]))
    graph.operator("RELU", [graph.constant(np.ones(2))], graph.tensor([], "float64"))
    convolution(graph, x, graph.constant(np.ones((1, 1, 1, 3), np.int8)))
    with pytest.raises(
        lf.UnsupportedError, match=r'(?s)model\.tflite.*SKIP_GRAM: "t1" and 1 more'
    ) as caught:
        lf.load(graph.save(tmp_path / "model.tflite"))
    assert caught.value.missing == (
        "CONV_2D with plain int8 tensors",
        "RELU with float64 tensors",
        "SKIP_GRAM",
        "TRANSPOSE with its permutation computed at run time",
        r'custom operator "My\x1bOp"',
    )


def test_an_input_keeps_its_stored_shape_unless_it_is_given_another(tmp_path):
    path = image_model(tmp_path, [-1, -1, -1, 3])
    assert lf.load(path, {"image": ("n", 4, "w", 3)}).outputs["scores"].shape == ("n", "w", 2)
    assert lf.load(path).outputs["scores"].shape == (1, 4, 2)
    assert lf.load(path, {"image": (5, 4, 6, 3)}).outputs["scores"].shape == (5, 6, 2)
    assert lf.load(path).ops[-1].name == "scores"


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"imagee": (1, 4, 4, 3)}, 'unknown input "imagee"; did you mean "image"'),
        ({"image": (4, 4, 3)}, "cannot have the shape"),
        ({"image": (1, 4, 4, 5)}, r'layer "t2" \(nn.convolution2d\): .*the input has 5'),
        ({"image": (1, -4, 4, 3)}, "cannot have the shape"),
    ],
)
def test_shapes_that_are_wrong(shapes, message, tmp_path):
    with pytest.raises(lf.LayerfoldError, match=message):
        lf.load(image_model(tmp_path, [1, -1, -1, 3]), shapes)


def test_weights_stored_in_less_space_become_constants(tmp_path):
    for stored in (np.float16([1, 2, 3]),), (np.int8([3, 5, 7]), 0.5, 1):
        graph = Graph()
        packed = graph.constant(stored[0].reshape(1, 1, 1, 3), *stored[1:])
        weights = graph.operator("DEQUANTIZE", [packed], graph.tensor([]))
        convolution(graph, graph.input((1, 1, 1, 3)), weights)
        network = lf.optimize(lf.load(graph.save(tmp_path / "model.tflite")))
        assert [op.mnemonic for op in network.ops] == ["constant", "convolution2d"]
        assert lf.evaluate(network, [np.ones((1, 1, 1, 3), "f")])[0].item() == 6


def test_a_pruned_channel_with_the_scale_zero_gives_the_zero_point(tmp_path):
    graph = Graph()
    inputs = [graph.input((1, 2), "int8", 1), graph.constant(np.ones((2, 2), np.int8), [0, 1])]
    graph.operator("FULLY_CONNECTED", inputs, graph.tensor([], "int8", 1, 7), "FullyConnected")
    network = lf.load(graph.save(tmp_path / "model.tflite"))
    assert lf.evaluate(network, [np.int8([[1, 2]])])[0].tolist() == [[7, 10]]


def test_every_truncation_is_refused_or_harmless(tmp_path):
    path = image_model(tmp_path)
    whole, expected = path.read_bytes(), str(lf.load(path))
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            outcome = str(lf.load(path))
        except lf.FileError as error:
            outcome = str(error).partition(": ")[0]
        assert outcome in (str(path), expected)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_model_is_refused_or_valid(tmp_path, data):
    content = bytearray((path := image_model(tmp_path)).read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.sampled_from(range(len(content))))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    try:
        outcome = lf.Network.parse(lf.load(path).bytecode())
    except lf.LayerfoldError as error:
        outcome = str(error)
    assert isinstance(outcome, lf.Network) or outcome.startswith(str(path))


def test_unknown_operators_can_be_kept_as_stand_ins(tmp_path):
    graph = Graph()
    x = graph.operator("Mystery", [graph.input([2])], graph.tensor([5], name="odd"))
    graph.operator("RELU", [x], graph.tensor([]))
    network = lf.load(graph.save(tmp_path / "model.tflite"), stand_ins=True)
    assert [(op.mnemonic, op.result.shape) for op in network.ops] == [
        ("stand_in", (5,)),
        ("activation", (5,)),
    ]
    with pytest.raises(lf.UnsupportedError, match=r'"Mystery": layer "odd"'):
        lf.compile(network)


def test_declared_shapes_are_checked_on_request(tmp_path):
    graph = Graph()
    graph.operator("RELU", [graph.input([2, 3])], graph.tensor([2, 1, 3], name="y"))
    path = graph.save(tmp_path / "model.tflite")
    assert lf.load(path).outputs["y"].shape == (2, 3)
    assert lf.load(path, allow_expanded_dims=True).outputs["y"].shape == (2, 1, 3)
    with pytest.raises(lf.NetworkError, match=r'layer "y".*2x1x3'):
        lf.load(path, validate_shapes=True)


@pytest.mark.parametrize("index", [4, -1])
def test_an_index_that_litert_refuses_is_an_error(index, tmp_path):
    graph = Graph()
    table = graph.constant(np.ones((4, 2), np.float32))
    graph.operator("GATHER", [table, graph.input((1,), "int32")], graph.tensor((1, 2)), "Gather")
    path, inputs = graph.save(tmp_path / "model.tflite"), [np.int32([index])]
    with pytest.raises(RuntimeError):
        litert(path, inputs)
    with pytest.raises(lf.BoundsError, match="from 0 to 3"):
        lf.evaluate(lf.load(path), inputs)
