"""The reference against values worked out by hand. The importer's tests hold it against LiteRT."""

import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

import layerfold as lf
from layerfold.numerics.quantization import linear
from tests.support.networks import evaluate

ROW = np.array([1, 2, 3, 4, 5], "f").reshape(1, 1, 5, 1)


def flat(values):
    return np.ravel(values).tolist()


def test_a_multiply_accumulate_rounds_halves_to_even_then_clamps():
    def layer(network, x):
        weights = network.constant(np.int8([[2]]), quantization=lf.Quantization(0.5, 1))
        return network.fully_connected(x, weights, quantization=lf.Quantization(1, 100))

    codes = np.int8([[1], [3], [5], [-1], [-3], [127]])
    result = evaluate(layer, codes, quantization=lf.Quantization(1))
    assert flat(result) == [100, 102, 102, 100, 98, 127]


def test_convolution_pads_with_real_zero():
    def layer(network, x):
        weights = network.constant(np.ones((1, 1, 2, 1), "i1"), quantization=lf.Quantization(1))
        fields = {"padding": [(0, 0), (2, 0)], "dilation": (1, 2)}
        return network.convolution2d(x, weights, quantization=lf.Quantization(1), **fields)

    codes = ROW.astype("i1") + 50
    assert flat(evaluate(layer, codes, quantization=lf.Quantization(1, 50))) == [1, 2, 4, 6, 8]


@pytest.mark.parametrize(
    ("function", "fields", "expected"),
    [
        ("average", {"padding": [(0, 0), (1, 0)]}, [1, 2.5, 4.5]),
        ("average", {"padding": [(0, 0), (1, 0)], "count_padding": True}, [0.5, 2.5, 4.5]),
        ("average", {"ceil": True, "count_padding": True}, [1.5, 3.5, 5]),
        ("max", {"padding": [(0, 0), (3, 0)]}, [0, 1, 3, 5]),
        ("l2", {}, [math.sqrt(2.5), math.sqrt(12.5)]),
    ],
)
def test_pooling(function, fields, expected):
    result = evaluate(lambda n, x: n.pooling2d(x, function, (1, 2), (1, 2), **fields), ROW)
    assert flat(result) == pytest.approx(expected)


def test_padding_never_wins_a_maximum():
    result = evaluate(lambda n, x: n.pooling2d(x, "max", (1, 2), (1, 5), [(0, 0), (1, 0)]), -ROW)
    assert flat(result) == [-1]


@pytest.mark.parametrize(
    ("function", "fields", "expected"),
    [
        ("tanh", {"alpha": 2, "beta": 0.5}, [2 * math.tanh(-0.5), 2 * math.tanh(1)]),
        ("linear", {"alpha": 3, "offset": 1}, [-2, 7]),
        ("elu", {"alpha": 2}, [2 * math.expm1(-1), 2]),
        ("soft_relu", {}, [math.log1p(1 / math.e), math.log1p(math.e**2)]),
    ],
)
def test_activations_that_tflite_lacks(function, fields, expected):
    result = evaluate(lambda n, x: n.activation(x, function, **fields), np.float32([-1, 2]))
    assert result == pytest.approx(expected)


def test_permute_is_the_inverse_spelling_of_transpose():
    x = np.arange(24, dtype="f").reshape(2, 3, 4)
    assert evaluate(lambda n, x: n.permute(x, (1, 2, 0)), x) == x.transpose(2, 0, 1).tolist()


def test_quantizing_what_is_not_a_number():
    real = np.float32([0.5, 1.5, np.inf, -np.inf, np.nan])
    result = evaluate(lambda n, x: n.quantize(x, quantization=lf.Quantization(1, 9)), real)
    assert result == [9, 11, 127, -128, 9]


@given(st.floats(-30, 20), st.floats(-30, 20), st.integers(-255, 255), st.integers(-255, 255))
def test_a_fixed_point_sum_is_within_a_step_of_the_exact_one(left, right, x, y):
    types = [lf.TensorType((), "int8", lf.Quantization(2**power)) for power in (0, left, right)]
    fixed, exact = linear(*types), x * types[1].scale + y * types[2].scale
    assert abs(int(fixed(np.int64(x), np.int64(y))) - exact) < 0.6


def test_evaluate_checks_its_inputs():
    network = lf.Network()
    network.output("y", network.input("x", lf.TensorType((2,))))
    with pytest.raises(lf.InputError, match=r'input "x" must be an array of float32\[2\]'):
        lf.evaluate(network, [np.zeros(2)])


def constants(network, *rows):
    return [network.constant(np.float32(row)) for row in rows]


@pytest.mark.parametrize(
    ("layer", "x", "expected"),
    [
        (
            lambda n, x: n.batch_normalization(
                x, *constants(n, [1, 2], [3, 8], [10, 20], [2, 6]), 1.0, "nchw"
            ),
            [[[3, 5], [5, 8]]],
            [12, 14, 26, 32],
        ),
        (lambda n, x: n.instance_normalization(x, 2, 1, 0), [[[[1, 0], [3, 8]]]], [-1, -1, 3, 3]),
        (
            lambda n, x: n.normalization(x, 3, 2, 1, 1, "within"),
            [[[[1], [2], [3]]]],
            [1 / 11, 2 / 29, 3 / 27],
        ),
        (
            lambda n, x: n.normalization(x, 3, 1, 1, 1, method="local_contrast"),
            [[[[1, 3]]]],
            [-1 / 3, 1 / 3],
        ),
        (lambda n, x: n.channel_shuffle(x, 2), [0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 5]),
        (
            lambda n, x: n.batch_mat_mul(x, *constants(n, np.eye(2)), adjoint_left=True),
            [[1, 2], [3, 4]],
            [4, -2, -3, 1],
        ),
        (lambda n, x: n.fake_quantization(x, -1, 4.1), [-2, 0, 1, 9], [0, 50, 100, 255]),
        (
            lambda n, x: n.depth_to_space(x, 2, "nchw"),
            np.arange(8).reshape(1, 8, 1, 1),
            [0, 2, 4, 6, 1, 3, 5, 7],
        ),
    ],
)
def test_layers_that_tflite_lacks(layer, x, expected):
    assert flat(evaluate(layer, np.float32(x))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("function", "expected"),
    {"update": 2, "add": 13, "sub": -5, "maximum": 7, "minimum": 2, "mul": 56}.items(),
)
def test_a_scatter_applies_its_updates_in_order(function, expected):
    def layer(network, x):
        indices = network.constant(np.int32([[1], [-1], [2]]))
        updates = constants(network, [7, 2, 99])
        return network.scatter_nd(indices, *updates, x, function, bounds="lenient")

    assert evaluate(layer, np.float32([3, 4])) == [3, expected]


def test_fast_suppression_gives_each_box_its_own_best_classes():
    def layer(network, scores):
        boxes, anchors = constants(network, np.zeros((1, 2, 4)), [[0, 0, 1, 1], [5, 5, 1, 1]])
        fields = {"classes_per_detection": 2}
        return network.detection_post_process(boxes, scores, anchors, 3, 2, 0, 0.5, **fields)[1]

    assert evaluate(layer, np.float32([[[0.1, 0.3, 0.2], [0.5, 0.1, 0.9]]])) == [[2, 0, 1, 2]]
