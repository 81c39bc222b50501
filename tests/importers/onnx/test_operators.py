"""Forms that ONNX's own node tests leave out, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

import layerfold as lf
from tests.support.onnx import Graph, imported, layers

FORMS = {
    "grouped 1D convolution": lambda g: g.Conv(
        g.input(2, 6, 11), g.noise(4, 3, 3), g.noise(4), group=2, dilations=[2], pads=[1, 3]
    ),
    "depthwise with a multiplier": lambda g: g.Conv(
        g.input(1, 3, 6, 7), g.noise(6, 1, 2, 3), group=3, auto_pad="SAME_LOWER", strides=[2, 1]
    ),
    "grouped 3D convolution": lambda g: g.Conv(
        g.input(1, 4, 3, 4, 5), g.noise(6, 2, 2, 2, 2), g.noise(6), group=2
    ),
    "transposed, grouped and dilated": lambda g: g.ConvTranspose(
        g.input(1, 4, 3, 4),
        g.noise(4, 3, 2, 3),
        g.noise(6),
        group=2,
        strides=[2, 3],
        dilations=[2, 1],
        pads=[3, 0, 1, 4],
        output_padding=[1, 2],
    ),
    "transposed 1D": lambda g: g.ConvTranspose(
        g.input(1, 2, 5), g.noise(2, 3, 4), strides=[2], pads=[1, 1], output_padding=[1]
    ),
    "transposed with SAME_LOWER": lambda g: g.ConvTranspose(
        g.input(1, 2, 3, 3), g.noise(2, 3, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"
    ),
    "indices of a batch": lambda g: g.MaxPool(
        g.input(2, 3, 5, 4), kernel_shape=[2, 3], pads=[1, 0, 0, 1], outputs=2
    ),
    "a pool of cubes": lambda g: g.LpPool(g.input(1, 2, 7), kernel_shape=[3], p=3),
    "vector times batch": lambda g: g.MatMul(g.input(4), g.input(2, 4, 3)),
    "batch times constant vector": lambda g: g.MatMul(g.input(2, 3, 4), g.noise(4)),
    "einsum of three": lambda g: g.Einsum(
        g.input(2, 3, 4), g.input(4, 5), g.input(1, 5, 3), equation="bij,jk,bki->kb"
    ),
    "einsum of a diagonal": lambda g: g.Einsum(g.input(2, 3, 3), equation="...ii->...i"),
    "implicit einsum": lambda g: g.Einsum(g.input(2, 3), g.input(4, 3), equation="zj,aj"),
    "cumulative sum": lambda g: g.CumSum(g.input(3, 11), 1, exclusive=1, reverse=1),
    "elements from the end": lambda g: g.GatherElements(
        g.input(3, 4), g.input(data=[[-1, 0], [2, -4]]), axis=1
    ),
    "scattered elements": lambda g: g.ScatterElements(
        g.input(3, 4), g.input(data=[[1, 1], [0, -1]]), g.input(2, 2), axis=1, reduction="add"
    ),
    "one hot": lambda g: g.OneHot(g.input(data=[[0, -1], [5, 2]]), 4, [0.5, 2.0], axis=1),
    "least integers": lambda g: g.TopK(
        g.input(data=np.int64([[-(2**63), 4], [7, 2**63 - 1]])), [1], axis=0, largest=0, outputs=2
    ),
    "backwards from before the start": lambda g: g.Slice(g.input(5), [-9], [-99], [0], [-1]),
    "a large integer's pad": lambda g: g.Pad(g.input(data=[1, 2]), [1, 0], 2**40 + 1),
    "a pad that cuts": lambda g: g.Pad(g.input(4, 5), [-1, 2, 1, -2], mode="edge"),
    "a function of ONNX's": lambda g: g.Shrink(g.input(9), lambd=0.3),
    "hard max": lambda g: g.Hardmax(g.input(3, 4, 2), axis=1),
    "special numbers": lambda g: [
        g.IsNaN(x := g.input(data=np.float32([np.nan, np.inf, -np.inf, 1]))),
        g.IsInf(x, detect_negative=0),
    ],
    "an index of one": lambda g: g.Gather(g.input(3, 4, 2), [[-1]], axis=1),
    "celu": lambda g: g.Celu(g.input(9), alpha=0.5),
}


@pytest.mark.parametrize("build", FORMS.values(), ids=FORMS)
def test_form(build):
    graph = Graph()
    graph.check(build(graph))


def test_all_the_forms_compiled():
    graph = Graph()
    graph.check([y for build in FORMS.values() for y in np.ravel(build(graph))], compiled=True)


OLD = {
    7: lambda g: g.Upsample(g.input(1, 2, 3, 3), mode="linear", scales=[1.0, 1.0, 2.0, 1.5]),
    8: lambda g: g.Softmax(g.Pad(g.input(2, 3, 4), pads=[0, 1, 0, 0, 0, 2], value=1.5), axis=1),
    9: lambda g: g.Clip(g.Slice(g.input(4, 5), starts=[1], ends=[-1], axes=[1]), min=-0.5),
    10: lambda g: g.Resize(g.input(1, 1, 4, 5), [1.0, 1.0, 1.5, 2.5]),
    12: lambda g: g.Split(g.ReduceSum(g.input(5, 2), axes=[1]), split=[2, 3], outputs=2),
}


@pytest.mark.parametrize("opset", OLD)
def test_an_old_opset(opset):
    graph = Graph(opset)
    graph.check(OLD[opset](graph))


ROW = np.float32([[[[0, 4, 8, 2]]]])
CONVERTED = {
    "Upsample 7": (
        lambda g: g.Upsample(g.input(data=ROW), mode="linear", scales=[1.0, 1.0, 1.0, 2.0]),
        [0, 2, 4, 6, 8, 5, 2, 2],
    ),
    "Upsample 9": (
        lambda g: g.Upsample(g.input(data=ROW), [1.0, 1.0, 1.0, 2.0], mode="linear"),
        [0, 2, 4, 6, 8, 5, 2, 2],
    ),
    "Resize 10": (
        lambda g: g.Resize(g.input(data=ROW), [1.0, 1.0, 1.0, 2.0], mode="linear"),
        [0, 2, 4, 6, 8, 5, 2, 2],
    ),
    "Hardmax 11": (lambda g: g.Hardmax(g.input(data=ROW.reshape(1, 2, 2))), [0, 0, 1, 0]),
    "Hardmax 12": (lambda g: g.Hardmax(g.input(data=ROW.reshape(2, 2)), axis=0), [0, 0, 1, 0]),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_what_older_releases_of_onnx_convert_wrongly(name):
    graph, (build, expected) = Graph(int(name.split()[1])), CONVERTED[name]
    (result,) = lf.evaluate(graph.check(build(graph)), graph.feed)
    assert result.ravel().tolist() == expected


def test_the_operators_that_the_standard_dropped():
    g = Graph(7)
    x = g.ImageScaler(g.input(1, 2, 6, 7), scale=0.5, bias=[1.0, -2.0])
    x = g.Crop(g.Affine(x, alpha=3.0, beta=0.25), border=[1, 2, 0, 1])
    g.check(g.Softmax(g.Crop(x, border=[1, 0, 0, 0], scale=[2, 3])))


TRANSFORMS = "align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_resize_picks_the_same_pixels_in_every_mode(transform):
    g, outputs = Graph(), []
    x, common = g.input(1, 2, 4, 6), {"coordinate_transformation_mode": transform}
    for size in [8, 12], [2, 3], [7, 1], [3, 10]:
        for rounding in "ceil", "floor", "round_prefer_ceil", "round_prefer_floor":
            outputs.append(g.Resize(x, "", "", [1, 2, *size], nearest_mode=rounding, **common))
        outputs.append(g.Resize(x, "", "", [1, 2, *size], mode="linear", **common))
    g.check(outputs)


@pytest.mark.parametrize(
    ("opset", "modes"),
    [
        (10, {}),
        (10, {"mode": "linear"}),
        (11, {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}),
        (12, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
    ],
)
def test_an_old_resize_shrinks_and_grows_as_it_did(opset, modes):
    g, region = Graph(opset), [np.float32([])] * (opset > 10)
    x, scales = g.input(1, 2, 5, 7), ([0.6, 0.45], [0.6, 1.7], [2.0, 0.5])
    g.check([g.Resize(x, *region, [1.0, 1.0, *each], **modes) for each in scales])


def test_a_usual_resize_is_the_layer():
    g = Graph()
    x, twice = g.input(1, 2, 4, 6), [1.0, 1.0, 2.0, 2.0]
    network = g.check([g.Resize(x, "", twice), g.Resize(x, "", twice, mode="linear")])
    assert layers(network) == ["resize", "resize"]


def test_an_average_divides_by_the_same_cells_however_it_is_padded():
    g, outputs = Graph(), []
    x = g.input(1, 2, 7, 8)
    for ceil, counts, explicit, pad in product((0, 1), repeat=4):
        source = g.Pad(x, [0, 0, 1, 2, 0, 0, 1, 0]) if explicit else x
        fields = {"ceil_mode": ceil, "count_include_pad": counts, "pads": [pad, 0, pad, pad]}
        outputs.append(g.AveragePool(source, kernel_shape=[3, 3], strides=[2, 3], **fields))
    g.check(outputs, compiled=True)


def test_equal_sizes_do_not_hide_the_order_of_axes_nor_fusion_an_output():
    g = Graph()
    y = g.Conv(g.input(1, 4, 4, 4), g.noise(4, 4, 1, 1))
    normal = g.BatchNormalization(y, *(abs(g.noise(4)) for _ in range(4)))
    flat = g.Reshape(g.Relu(normal), [1, -1])
    g.check([y, normal, flat, g.MatMul(flat, g.noise(64, 3)), g.Reshape(y, [4, 16])], compiled=True)


RECURRENT = [
    ("LSTM", 4, {"clip": 0.7}),
    ("LSTM", 4, {"input_forget": 1}),
    ("LSTM", 4, {}),
    ("GRU", 3, {"linear_before_reset": 1}),
    (
        "GRU",
        3,
        {
            "activations": ["HardSigmoid", "Softsign"] * 2,
            "activation_alpha": [0.3, 0.4],
            "activation_beta": [0.5, 0.6],
        },
    ),
    ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
]


@pytest.mark.parametrize("lengths", [False, True])
def test_recurrent_layers_in_both_directions(lengths):
    g, outputs = Graph(), []
    for operator, gates, fields in RECURRENT:
        weights = [g.noise(2, gates * 3, 2), g.noise(2, gates * 3, 3) / 2, g.noise(2, gates * 6)]
        given = g.input(data=np.int32([4, 2])) if lengths else ""
        rest = [g.input(2, 2, 3), *([g.input(2, 2, 3), g.noise(2, 9)] if gates == 4 else [])]
        outputs += getattr(g, operator)(
            g.input(4, 2, 2),
            *weights,
            given,
            *rest,
            hidden_size=3,
            direction="bidirectional",
            outputs=2 + (gates == 4),
            **fields,
        )
    network = g.check(outputs, compiled=lengths)
    assert layers(network).count("recurrence") == 2 * len(RECURRENT)


def test_a_tap_of_no_weight_lets_no_infinity_into_a_resize():
    graph = Graph()
    x = graph.input(data=np.float32([[1, 2, np.inf, 4, 5]]))
    fields = {"mode": "cubic", "coordinate_transformation_mode": "asymmetric"}
    y = graph.Resize(x, "", np.float32([1, 2]), **fields)
    (resized,) = lf.evaluate(imported(graph.model([y])), graph.feed)
    assert resized[0, [0, 2, 6, 8]].tolist() == [1, 2, 4, 5]
