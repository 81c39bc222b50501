"""The layers, and the forms of them, that the families' cases lack."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest

import layerfold as lf
from layerfold.dialect import (
    BitwiseOperation,
    Cell,
    GateFunction,
    MultiplyAccumulate,
    Recurrence,
    add_mul_add,
)
from tests.lowering.portable.test_detection import crowd
from tests.lowering.test_control import COUNT, FLAG, VECTOR, X, function
from tests.support import layers, open, recurrent, transformers
from tests.support.export import check_export, exported, operators
from tests.support.networks import ALL_DTYPES, CODES, Cases
from tests.support.onnx import onnx_runtime
from tests.support.tangles import Tangle


def check(cases, **options):
    return check_export(cases.network, cases.inputs, **options)


@pytest.mark.parametrize("dtype", ["float32", *CODES])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(2)
def test_quantized_layers_fold_back(seed, dtype):
    def kinds(network):
        weighted = (op for op in network.ops if isinstance(op, MultiplyAccumulate))
        return Counter((op.name, op.input.type.moved(()), op.weights.type.dtype) for op in weighted)

    cases = Cases(seed, dtype)
    for layer in layers.dense, layers.pointwise, layers.depthwise, layers.fully_connected:
        cases.output(layer(cases))
    _, again = check(cases)
    assert kinds(lf.optimize(again)) == kinds(cases.network)
    assert [x.type for x in again.sinks] == [x.type for x in cases.network.sinks]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_sums(dtype):
    cases = Cases(0, dtype)
    network = cases.network
    for layer, shape, axis in (
        (network.fully_connected, (5, 4), 0),
        (network.convolution2d, (5, 3, 2, 4), 0),
        (network.depthwise_convolution2d, (1, 3, 2, 8), 3),
        (network.transpose_convolution2d, (5, 3, 2, 4), 0),
    ) * 2:
        operands = cases.input((2, 6, 5, 4)), cases.weights(shape, axis), cases.bias(shape[axis])
        cases.output(layer(*operands, dtype="int32"))
    check(cases)


def test_narrow_weights_stay_narrow():
    cases = Cases(0)
    network, x = cases.network, cases.input((1, 5, 5, 16))
    for weights in (
        cases.weights((32, 3, 3, 16), 0, dynamic_range=True),
        network.dequantize(network.constant(cases.data((32, 1, 1, 16), "float16"))),
        network.dequantize(network.constant(cases.data((32, 2, 2, 16), "bfloat16"))),
    ):
        cases.output(network.convolution2d(x, weights))
    model, _ = check(cases)
    large = [len(x.raw_data) for x in model.graph.initializer if len(x.dims) == 4]
    assert sorted(large) == [32 * 16 * 2, 32 * 64 * 2, 32 * 144]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(4)
def test_tangles(seed):
    cases = Tangle(seed)
    _, again = check(cases, steps=255, peer_steps=255)  # One step grows along a chain of layers.
    pairs = zip(*(lf.evaluate(each, cases.inputs) for each in (again, cases.network)), strict=True)
    same = [np.isclose(a, b, 1e-4, 2e-5, equal_nan=True) for a, b in pairs]
    assert np.concatenate(same, axis=None).mean() > 0.98


# With seed 4 a query sees only keys that are masked by -1e4, beside which a score keeps 10 bits.
@pytest.mark.parametrize("seed", [*range(4), *range(5, 13)])
@pytest.mark.sampled(2)
def test_transformers(seed):
    cases = transformers.add_rotary_embedding(transformers.add_attention(Cases(seed)))
    cache, rows = cases.input((2, 3, 5, 4)), cases.input((2, 3, 2, 4))
    start = cases.feed(cases.random.integers(0, 7, cases.pick((), (2,))))
    cases.output(cases.network.cache_update(cache, rows, start, cases.integer(4, 9)))
    check(transformers.add_blockwise_product(transformers.add_blockwise_product(cases)))


@pytest.mark.parametrize("zeroed", ["nan", "none"])
def test_attention_is_recognized_again(zeroed):
    cases = Cases(0)
    operands = [cases.input((1, 2, 5, 8)) for _ in "qkv"]
    cases.output(cases.network.attention(*operands, cases.input((5, 5)), zeroed=zeroed))
    assert "attention" in [op.mnemonic for op in lf.optimize(check(cases)[1]).ops]


def test_blocks_of_4_bits_stay_packed():
    cases = Cases(0)
    codes, scales, _ = transformers.blockwise_weights(cases, 40, 64, 4, 32)
    cases.output(cases.network.blockwise_fully_connected(cases.input((3, 64)), codes, scales))
    model, again = check(cases)
    assert operators(model) == ["DequantizeLinear", "MatMul"]
    assert max(len(x.raw_data) for x in model.graph.initializer) == 40 * 32
    assert again.ops[-1].mnemonic == "blockwise_fully_connected"


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.sampled(6)
def test_recurrences(seed):
    cases, cell, has_product = Cases(seed), list(Cell)[seed % 3], seed % 2
    network, columns = cases.network, cell.gates * 4

    def maybe(x):
        return cases.pick(None, x)

    x = cases.input((5, 3, 7 if has_product else columns))
    if has_product:
        x = network.fully_connected(x, cases.weights((columns, 7), 0), cases.bias(columns))
    fields = {"backwards": cases.pick(True, False), "clip": cases.pick(0, 0.8), "cell": cell}
    fields |= {f"{each}_function": cases.pick(*GateFunction) for each in ("cell", "output")}
    fields |= {"alphas": (0.1, 0.3, 0.5), "betas": (0.6, 0.4, 0.2)}
    fields["lengths"] = maybe(cases.feed(np.int32([9, 0, 3])))
    if cell == "gru":
        fields["reset_bias"] = maybe(cases.input((4,)))
    if cell == "lstm":
        fields |= {"peepholes": maybe(cases.input((12,))), "coupled": cases.pick(True, False)}
        fields |= {} if has_product else cases.pick({"cell_clip": 0.5}, {"rounds_state": True})
    states = [cases.input((3, 4)) for _ in range(1 + (cell == "lstm"))]
    weights = cases.weights((4, columns), 1)
    cases.output(network.build(Recurrence, x, weights, states, **fields).results)
    assert (cell.upper() if has_product else "Scan") in operators(check(cases)[0])


@pytest.mark.parametrize("time_major", [True, False])
def test_a_plain_sequence_lstm_is_one_operator(time_major):
    cases, plain = Cases(0), dict.fromkeys(["cifg", "norm", "projection", "clip"], False)
    fields = recurrent.lstm_fields(cases, (5,), time_major, peephole=time_major, **plain)
    fields |= {"activation": "tanh", "time_major": time_major}
    cases.output(cases.network.unidirectional_sequence_lstm(**fields))
    assert "LSTM" in operators(check(cases)[0])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
@pytest.mark.sampled(2)
def test_bits_and_sums_of_integers(dtype):
    cases, limits = Cases(0, dtype, plain=True), np.iinfo(dtype)
    x = cases.feed(np.array([[limits.min], [-77], [0], [5], [limits.max]]).astype(dtype))
    counts = cases.feed(np.array([-1, 0, 1, 7, 8, 15, 31, 32, 62, 63, 64]).astype(dtype))
    cases.output(tuple(cases.network.bitwise(x, counts, each) for each in BitwiseOperation))
    x = cases.input((3, 4))
    for operation in "max", "mean", "min", "prod", "sum":
        cases.output(cases.network.reduce(cases.input((9, 2)), [1], False, operation))
    cases.output(cases.network.cumulative_sum(x, -1, *[cases.pick(True, False)] * 2))
    cases.output(cases.network.elementwise_binary(x, x.like(5), "power"))
    check(cases)


def test_casts_saturate():
    cases = Cases(0)
    x = cases.feed(np.float32([0.9, -2.5, 255.5, -129, 4e4, 2**31, -3e9, 1e19, -np.inf, np.nan]))
    cases.output(tuple(cases.network.cast(x, dtype=each) for each in ALL_DTYPES))
    with np.errstate(over="ignore"):
        check(cases)


def test_suppression_of_boxes_that_are_inside_out_and_of_scores_at_the_threshold():
    cases = Cases(0)
    boxes = cases.feed(np.float32([[0, 0, 2, 2], [2, 2, 0, 0], [0, 0, 2, 2.1], [5, 5, 6, 6]]))
    scores = cases.feed(np.float32([[3, 2, 1, 0], [np.nan, -1, -np.inf, -2], [1, 1, 1, 1]]))
    for threshold in 0, 9, -np.inf:
        cases.output(cases.network.non_max_suppression(boxes, scores, 3, 0.5, threshold))
    check(cases)


@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True)])
def test_the_nearest_pixel_at_a_tie(flags):
    cases = Cases(0)
    for inputs, outputs in (2, 82), (14, 46), (6, 74), (10, 45), (3, 5), (26, 22):
        x = cases.input((1, inputs, 2, 1))
        cases.output(cases.network.resize(x, (outputs, 4), "nearest", *flags))
    check(cases)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_pools_that_round_up_along_one_axis_only(dtype):
    cases = Cases(0, dtype)
    x, rescaled = cases.input((1, 5, 6, 2)), {"quantization": cases.quantization()}
    for kind, counts in ("max", False), ("average", False), ("average", True):
        fields = (2, 3), (2, 2), [(1, 1), (0, 0)], counts, True
        cases.output(cases.network.pooling2d(x, kind, *fields, **rescaled))
    check(cases, steps=1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled(1)
def test_regions(seed):
    cases = Cases(seed)
    corners = np.sort(cases.random.uniform(-3, 14, (9, 2, 2)), 1).reshape(9, 4)
    images = cases.feed(cases.random.integers(0, 2, 9, cases.pick("int32", "int64")))
    operands = cases.input((2, 11, 9, 3)), cases.feed(np.float32(corners)), images, (7, 3)
    for kind in "average", "max":
        for samples in (0, 0), (2, 2), (2, 3):
            cases.output(cases.network.roi_align(*operands, samples, kind, cases.pick(False, True)))
    cases.output(cases.network.roi_pool(*operands))
    check(cases)


def test_soft_suppression_of_any_number_of_boxes():
    cases, types = Cases(0), [(("n", 3, 4),), (("n", 3),), (("n",), "int32")]
    operands = [cases.network.input(f"x{i}", lf.TensorType(*x)) for i, x in enumerate(types)]
    cases.output(cases.network.soft_suppression(*operands, "linear", 5, 0.25))
    check_export(cases.network, *(crowd(cases, rows, 3) for rows in (0, 1, 25)))


def test_a_dequantized_output_survives_onnx_runtimes_optimizer():
    cases = Cases(0, "int8")
    x, weights, bias = cases.input((1, 2, 8)), cases.weights((4, 8), 0), np.int32([1, 2, 3, 4])
    network, rescaled = cases.network, {"quantization": cases.quantization()}
    for _ in range(2):
        x = network.activation(x, "tanh", **rescaled)
    y = network.fully_connected(x, weights, network.constant(bias), **rescaled)
    cases.output(network.reshape(network.dequantize(y), [8]))
    peer = onnxruntime.InferenceSession(exported(network).SerializeToString())
    assert peer.run(None, {"x1": cases.inputs[0]})[0].shape == (8,)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_onnx_runtimes_optimizer_does_not_round_inputs_to_8_bits(dtype):
    cases = Cases(0, dtype)
    for shape in (64,), (3, 64), (2, 3, 64):
        operands = cases.input(shape), cases.weights((64, 32), 1, dynamic_range=True)
        cases.output(
            cases.network.fully_connected(*operands, None, False, quantization=cases.quantization())
        )
    peer = onnxruntime.InferenceSession(exported(cases.network).SerializeToString())
    cases.check(peer.run(None, dict(zip(cases.network.inputs, cases.inputs, strict=True))), steps=1)


def test_branches_loops_and_groups():
    def turn(n, i, count, x):
        odd = n.cast(n.elementwise_binary(i, i.like(2), "floor_mod"), dtype="bool")
        rotate = function(lambda n, x: n.fully_connected(x, x.like(np.eye(3)[[1, 2, 0]])), VECTOR)
        return i + 1, count, n.conditional(odd, [x], rotate, function(lambda n, x: x, VECTOR)) + 1

    def body(n, count, x, p):
        types = COUNT, COUNT, VECTOR
        test = function(lambda n, i, count, _: n.comparison(i, count, "less"), *types)
        looped = n.while_loop([count.like(0), count, x], test, function(turn, *types))
        no, yes = n.switch(n.debug(x), p)
        return *looped, n.merge(no * -1, yes + x), *add_mul_add(x, x, x, x, min=0)

    feeds = ([np.int32(count), X, np.bool_([count % 2])] for count in (0, 1, 5))
    model, _ = check_export(function(body, COUNT, VECTOR, FLAG), *feeds)
    assert Counter(operators(model)) >= Counter({"If": 2, "Loop": 1})


def test_random_numbers():
    cases = Cases(0)
    cases.output(cases.network.threefry(cases.feed(np.int32([1, -2, 3, 2**31 - 1])), 50))
    cases.output((cases.network.random([9000]), cases.network.random([9000], "normal", 7)))
    keyed, *drawn = onnx_runtime(exported(cases.network)).run(None, {"x1": cases.inputs[0]})
    assert np.array_equal(keyed, lf.evaluate(cases.network, cases.inputs)[0])
    moments = [(x.mean(), x.var()) for x in drawn]
    np.testing.assert_allclose(moments, [(0.5, 1 / 12), (0, 1)], atol=0.05)


def check_open(cases, **options):
    return check_export(cases.network, *map(cases.at, [(1, 2, 3), (3, 7, 4)]), **options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(2)
def test_open_sizes(seed):
    check_open(open.mixed(seed, "float32"))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(2)
def test_open_padding_and_windows(seed):
    cases, (n, h, w) = open.OpenCases(seed), (open.N, open.H + 2, open.W + 2)
    network, x = cases.network, cases.input((n, h, w, 3))
    same = [((size + 1) % 2 // 2 + size % 2, 1) for size in (h, w)]
    for padding in same, [(h % 3, 1), (2, w // 2)]:
        fields = {"stride": (2, 2), "padding": padding}
        cases.output(network.convolution2d(x, cases.weights((4, 3, 3, 3), 0), **fields))
        fields |= {flag: cases.pick(True, False) for flag in ("ceil", "count_padding")}
        cases.output(network.pooling2d(x, cases.pick("max", "average"), (3, 3), **fields))
    size = cases.pick((), (2 * h, 2 * w + 5), (3 * h, w))
    weights = cases.weights((2, 3, 3, 3), 0)
    cases.output(network.transpose_convolution2d(x, weights, None, (2, 2), output_size=size))
    cases.output(network.pad(x, [(0, 0), (1, 2), (0, open.W), (0, 0)], mode="symmetric"))
    cases.output(network.layer_normalization(x, cases.pick([1], [2, 3], [-1])))
    cases.output(network.slice(x, (0, h - 1, 1, 0), (n, h // 2, w - 1, 3), (1, -2, 1, 1)))
    check_open(cases)
