"""Each layer and each field: against CpuRef's recorded answers or, where it has none, by hand."""

import math

import numpy as np
import pytest

import layerfold as lf
from layerfold.importers.armnn import model, schema  # noqa: F401  It registers the converters.
from layerfold.importers.armnn.node import CONVERTERS
from tests.support.armnn import FLOAT, INT32, SYMMETRIC_INT8, Graph, Slot, Type, stored
from tests.support.armnn_layers import CASES, GATES, SERIALIZED, Maker, add_case, graph_of, lstm
from tests.support.machine import ROOT, corpus

CPUREF = np.load(ROOT / "tests/fixtures/cpuref.npz")
BY_HAND = {"Merge", "QuantizedLstm", "ScatterNd", "StandIn", "Switch"}


def assert_as_cpuref(name, ours, theirs):
    """CpuRef computes codes by way of floats, and rounds halves away from zero."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
    if ours.dtype.kind == "f":
        tolerance = 1e-5 if ours.dtype == "float32" else 2e-3
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
        return
    is_exact = ours.dtype.name not in ("uint8", "int8", "int16") or name.startswith("cast")
    steps = 0 if is_exact else 2 if name.startswith("q_lstm") and ours.dtype == "int16" else 1
    np.testing.assert_allclose(ours.astype(int), theirs.astype(int), 0, steps, err_msg=name)


def side_by_side(names):
    """The graph of these cases, and the key of CpuRef's answer for each of its outputs."""
    graph, keys = Graph(is_old=names[0].startswith("old_")), []
    for name in names:
        count = len(add_case(graph, name).sinks) - len(keys)
        keys += [f"{name}/{index}" for index in range(count)]
    return graph, keys


def check(keys, results):
    for key, ours in zip(keys, results, strict=True):
        assert_as_cpuref(key, ours, CPUREF[key])


def test_every_layer_of_the_schema_has_a_converter_and_a_case():
    assert set(schema.LAYERS) == {*CONVERTERS, "Constant", "Input", "Output"}
    built = {kind for name in CASES for kind, _ in graph_of(name).layers}
    assert built | BY_HAND == set(schema.LAYERS)


GROUPS = {}
for each in CASES:
    GROUPS.setdefault("old" if each.startswith("old_") else each.split("-")[-1], []).append(each)


@pytest.mark.parametrize("group", GROUPS)
def test_reference(group):
    graph, keys = side_by_side(GROUPS[group])
    check(keys, graph.evaluate())


@pytest.mark.conformance
@pytest.mark.parametrize("group", GROUPS)
def test_compiled(group):
    graph, keys = side_by_side(GROUPS[group])
    check(keys, lf.Session(lf.compile(graph.write(), cache=False)).run(graph.feeds))


@pytest.mark.parametrize("dtype", SERIALIZED)
def test_as_arm_nn_writes_them(dtype):
    """Our writer shares the importer's schema. These files do not, and they declare each shape."""
    graph, keys = side_by_side(SERIALIZED[dtype])
    network = lf.load(CPUREF[dtype].tobytes(), validate_shapes=True)
    check(keys, lf.evaluate(network, graph.feeds))


@pytest.mark.parametrize(
    "name",
    [
        "old_lstm",
        *(
            pytest.param(name, marks=pytest.mark.conformance)
            for name in (
                "mlperf_resnet8_float",
                "mobilenet_v1_uint8",
                "nchw_float",
                "old_l2_normalization",
                "old_merger",
                "old_pad",
                "old_resize_bilinear",
            )
        ),
    ],
)
def test_real_files(name):
    path = corpus(f"../cases/armnn/{name}.armnn")
    arrays = np.load(path.with_suffix(".npz"))
    inputs, expected = (
        [arrays[key] for key in sorted(arrays) if key.startswith(side)] for side in ("in", "out")
    )
    for results in lf.evaluate(lf.load(path), inputs), lf.Session(lf.compile(path)).run(inputs):
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            # Each of MobileNet's layers is within a step, and those add up.
            steps = 4 if ours.dtype == "uint8" else 1e-6
            np.testing.assert_allclose(ours.astype(float), theirs, 0, steps)


@pytest.mark.parametrize("name", ["mlperf_resnet8_float", "mobilenet_v1_0.25_128_uint8"])
def test_a_converted_model_optimizes_to_the_layers_of_its_source(name):
    """So it runs in the same kernels."""

    def layers(path):
        return sorted(
            (op.mnemonic, str(op.results[0].type)) for op in lf.optimize(lf.load(path)).ops
        )

    converted = corpus(f"../cases/armnn/{name.replace('_0.25_128', '')}.armnn")
    assert layers(converted) == layers(corpus(f"tflite/{name}.tflite"))


def single(kind, *arrays, result=FLOAT, **fields):
    """One layer's result. An input may be an array and its type."""
    graph = Graph()
    inputs = [graph.input(*x) if isinstance(x, tuple) else graph.input(x) for x in arrays]
    return graph.output(graph.add(kind, inputs, [result], descriptor=fields or None)).evaluate()[0]


def test_functions_that_the_recorded_releases_lack():
    x = np.float32([-1.5, 0.25, 3])
    gelu = [each * (1 + math.erf(each / math.sqrt(2))) / 2 for each in x]
    np.testing.assert_allclose(single("Activation", x, function=12), gelu, 1e-5)
    np.testing.assert_allclose(single("Activation", x, function=5), np.log1p(np.exp(x)), 1e-5)
    assert single("ElementwiseBinary", x, np.float32([2]), operation=8).tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("function", "expected"),
    [*enumerate([[9, 2, 1], [10, 2, 4], [-8, 2, 2], [9, 2, 3], [1, 2, 1]])],
)
def test_scatter(function, expected):
    x, places, updates = np.float32([1, 2, 3]), np.int32([[2], [0]]), np.float32([1, 9])
    assert single("ScatterNd", x, places, updates, function=function).tolist() == expected
    codes = (
        (np.int8(x * 2 + 1), Type("int8", 0.5, 1)),
        places,
        (np.int8(updates), Type("int8", 1.0)),
    )
    result = Type("int8", 0.25)
    assert (single("ScatterNd", *codes, function=function, result=result) / 4).tolist() == expected


def test_scatter_into_zeros():
    graph = Graph()
    inputs = (
        graph.constant(np.int32([3])),
        graph.input(np.int32([[1]])),
        graph.input(np.float32([5])),
    )
    graph.output(graph.add("ScatterNd", inputs, descriptor={"has_input": False}))
    assert graph.evaluate()[0].tolist() == [0, 5, 0]


@pytest.mark.parametrize(("predicate", "expected"), [(0, 4), (0.5, -2)])
def test_switch_and_merge(predicate, expected):
    graph = Graph()
    inputs = graph.input(np.float32([2])), graph.input(np.float32([predicate]))
    off, on = graph.add("Switch", inputs, [FLOAT] * 2)
    off = graph.add("Activation", [off], descriptor={"function": "square"})
    on = graph.add("ElementwiseUnary", [on], descriptor={"operation": "neg"})
    assert graph.output(graph.add("Merge", [off, on])).evaluate()[0].tolist() == [expected]
    with pytest.raises(lf.NetworkError, match="one branch of a switch"):
        lf.load(graph.output(on).write())


def test_a_stand_in_can_be_loaded_but_not_run():
    graph = Graph()
    results = graph.add("StandIn", [graph.input(np.float32([1]))], [FLOAT, INT32], [(2, 3), (4,)])
    network = lf.load(graph.output(results).write())
    assert [str(y.type) for y in network.outputs.values()] == ["float32[2x3]", "int32[4]"]
    with pytest.raises(lf.LayerfoldError, match="StandIn1"):
        lf.compile(network)


def test_quantized_lstm():
    m = Maker(graph := Graph(), "quantized_lstm", "uint8")
    unit, cell, weight = Type("uint8", 1 / 128, 128), Type("int16", 2**-11), Type("uint8", 0.01, 99)
    x, h = (m.codes((2, size), "int16", 127) for size in (3, 4))
    c, tensors, sums = m.codes((2, 4), "int16", 3000), {}, {}
    for gate in GATES:
        w, r, b = m.codes((4, 3), int, 99), m.codes((4, 4), int, 99), m.codes(4, "int32", 9000)
        tensors[f"input_weights.{gate}"] = stored(np.uint8(w + 99), weight)
        tensors[f"recurrent_weights.{gate}"] = stored(np.uint8(r + 99), weight)
        tensors[f"biases.{gate}"] = stored(b, Type("int32", 0.01 / 128))
        sums[gate] = (x @ w.T + h @ r.T + b) * 0.01 / 128
    inputs = [graph.input(*each) for each in ((np.uint8(x + 128), unit), (c, cell))]
    inputs.append(graph.input(np.uint8(h + 128), unit))
    graph.output(graph.add("QuantizedLstm", inputs, [cell, unit], tensors=tensors))
    i, f, _, o = (1 / (1 + np.exp(-each)) for each in sums.values())
    c = f * c / 2048 + i * np.tanh(sums["cell"])
    new_cell, output = graph.evaluate()
    np.testing.assert_allclose(new_cell, c * 2048, atol=3)
    np.testing.assert_allclose(output, o * np.tanh(c) * 128 + 128, atol=1)


@pytest.mark.parametrize("time_major", [False, True])
def test_the_states_of_a_sequence(time_major):
    """CpuRef never wrote them. The first has the sequence's shape, which Arm NN demanded."""
    m = Maker(graph := Graph(), "states", "float32")
    y = lstm(m, activation=4, cifg=False, time_major=time_major)
    h, c, sequence = graph.output([Slot(y.layer, index) for index in range(3)]).evaluate()
    last = sequence.take([-1], int(not time_major))
    np.testing.assert_array_equal(h, np.broadcast_to(last, sequence.shape))
    assert c.shape == (2, 4)
    assert (np.sign(c) == np.sign(last.squeeze())).all()
    del graph.layers[-3:], graph.base(y.layer)["outputs"][1:]
    np.testing.assert_array_equal(graph.output(Slot(y.layer)).evaluate(), [sequence])


def test_a_quantized_sequence_is_its_float_twin_rounded():
    """CpuRef read such an input as floats."""
    m, kinds = Maker(None, "twin", "int8"), Type("int8", 0.01, 5)
    shapes = {"input_weights": (4, 3), "recurrent_weights": (4, 4), "biases": (4,)}
    tensors = {
        f"{role}.{gate}": (m.codes(shape, "int8", 127), Type("int8", 0.008))
        if len(shape) == 2
        else (m.codes(shape, "int32", 9000), Type("int32", 8e-5))
        for role, shape in shapes.items()
        for gate in GATES
    }
    feeds = [(m.codes(shape, "int8", 99), kinds) for shape in ((2, 5, 3), (2, 4))]
    feeds.append((m.codes((2, 4), "int16", 4000), Type("int16", 2**-12)))

    def run(convert, result):
        graph, parts = Graph(), {key: stored(*convert(*x)) for key, x in tensors.items()}
        inputs, fields = (
            [graph.input(*convert(*x)) for x in feeds],
            {"activation": 4, "cifg": False},
        )
        y = graph.add(
            "UnidirectionalSequenceLstm", inputs, [result], descriptor=fields, tensors=parts
        )
        return graph.output(y).evaluate()[0]

    real = run(lambda x, type: (np.float32((x - type.zero_point) * type.scale), FLOAT), FLOAT)
    np.testing.assert_allclose(run(lambda *pair: pair, kinds), real / 0.01 + 5, atol=0.51)


@pytest.mark.parametrize("axis", [0, 1])
def test_scales_along_either_axis_of_a_matrix(axis):
    codes, scales = np.int8([[1, -2], [3, 4]]), (0.5, 0.25)
    weights = codes, Type(SYMMETRIC_INT8, scales, axis=axis)
    real = codes * np.expand_dims(scales, 1 - axis)
    np.testing.assert_array_equal(single("Dequantize", weights), real)
    x = np.int8([[2, 1]]), Type("int8", 1.0)
    y = single("FullyConnected", x, weights, result=Type("int8", 0.25))
    np.testing.assert_array_equal(y / 4, x[0] @ real)


def test_sums_of_16_bit_codes_stay_in_integers():
    graph = Graph()
    inputs = [graph.input(np.int16([[300, -2]]), Type("int16", 0.5))]
    inputs.append(graph.constant(np.int8([[3], [1]]), Type("int8", 0.25)))
    inputs.append(graph.constant(np.int64([6]), Type("int64", 0.125)))
    graph.output(
        graph.add("FullyConnected", inputs, [Type("int16", 1.0)], descriptor={"has_bias": 1})
    )
    assert graph.evaluate()[0].tolist() == [[113]]
    assert {op.mnemonic for op in lf.load(graph.write()).ops} == {"constant", "fully_connected"}


def test_layouts_that_cpuref_misreads():
    """It takes these for the other layout. They are its answers, transposed."""
    (x,), fields = graph_of("lrn_within_3_nchw-float32").feeds, {"alpha": 0.5, "beta": 0.75, "k": 2}
    y = single(
        "Normalization", x.transpose(0, 2, 3, 1), neighbourhood=1, size=3, layout=0, **fields
    )
    assert_as_cpuref("", y.transpose(0, 3, 1, 2), CPUREF["lrn_within_3_nchw-float32/0"])
    for kind, name in ("SpaceToBatchNd", "to"), ("BatchToSpaceNd", "from"):
        (x,) = graph_of(name := f"{name}_batch_1_nhwc-float32").feeds
        y = single(kind, x.swapaxes(1, 2), block=[2], margins=[1, 0], layout="nchw")
        assert_as_cpuref(name, y.swapaxes(1, 2), CPUREF[f"{name}/0"])


def test_masks_of_a_strided_slice():
    x, fields = np.arange(24, dtype="float32").reshape(2, 3, 4), {"stride": [1, 1, 1]}
    y = single(
        "StridedSlice",
        x,
        begin=[0, 0, 1],
        end=[0, 0, 3],
        ellipsis_mask=2,
        new_axis_mask=1,
        **fields,
    )
    np.testing.assert_array_equal(y, x[None, ..., 1:3], strict=True)


def test_a_negative_axis_in_an_unsigned_field():
    assert single("Stack", np.float32([1, 2]), np.float32([3, 4]), axis=-1, count=2).tolist() == [
        [1, 3],
        [2, 4],
    ]
