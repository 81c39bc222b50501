"""Kernels and the reference both follow these, so only worked values can show them wrong."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.numerics import quantization
from layerfold.numerics.elementwise import code_bounds, code_table, sum_multipliers
from layerfold.numerics.fixed_point import Multiplier, sigmoid_table, tanh_table
from layerfold.numerics.pooling import average_multipliers, cell_counts
from layerfold.numerics.quantization import FixedPoint
from layerfold.numerics.reduction import rescaling
from layerfold.numerics.resize import samples
from tests.support.networks import Cases


def codes(shape, scale, zero_point=0, cases=None):
    cases = cases or Cases(0, "int8")
    return cases.input(shape, lf.Quantization(scale, zero_point))


def test_real_numbers_round_to_even_and_saturate():
    type = lf.TensorType((6,), "int8", lf.Quantization(0.5, 3))
    real = [0.25, 0.75, -0.25, 1e9, -np.inf, np.nan]
    assert quantization.from_real(real, type).tolist() == [3, 5, 3, 127, -128, 3]
    assert quantization.to_real(np.int8([-128, 127]), type).tolist() == [-65.5, 62]


def test_a_fixed_point_sum_rounds_halves_up():
    fixed = FixedPoint.of([0.75, -0.5], largest=255, bits=20)
    assert (fixed.multipliers, fixed.shift) == ((3 << 19, -1 << 20), 21)
    assert fixed(np.array([2, -2, 10]), np.array([0, 0, 3])).tolist() == [2, -1, 6]


def test_a_difference_of_codes():
    x = codes((1,), 0.5, cases=(cases := Cases(0, "int8")))
    y = x.network.elementwise_binary(
        x, codes((1,), 0.25, cases=cases), "sub", quantization=lf.Quantization(1)
    )
    assert sum_multipliers(y.producer)(np.array([10]), np.array([4])).tolist() == [4]


def test_the_scale_of_each_channels_accumulator():
    x = codes((1, 2), 0.5)
    weights = x.network.constant(
        np.ones((2, 2), np.int8), quantization=lf.Quantization([1, 3], axis=0)
    )
    y = x.network.fully_connected(x, weights, quantization=lf.Quantization(2))
    assert quantization.accumulator_scales(y.producer).tolist() == [0.25, 0.75]


@pytest.mark.parametrize(("room", "fits"), [(0, True), (-1, False)])
def test_what_an_accumulator_holds_follows_the_weights_themselves(room, fits):
    """Centred inputs run from -138 to 117, so the sum reaches -138 * 5 - 117 * 2."""
    x = codes((1, 2), 1, 10)
    weights = x.network.constant(np.int8([[5, -2]]), quantization=lf.Quantization(1))
    bias = x.network.constant(np.int32([-(2**31) + 1 + 924 + room]))
    op = x.network.fully_connected(x, weights, bias, quantization=lf.Quantization(1)).producer
    assert [quantization.fits_accumulator(op, each) for each in (False, True)] == [True, fits]


def test_tables_of_functions():
    x = codes((1,), 0.5, -2)
    clamp = x.network.activation(x, "clamp", 0, 6, quantization=x.type.quantization).producer
    square = x.network.activation(x, "square", quantization=x.type.quantization).producer
    assert (code_bounds(clamp), code_bounds(square)) == ((-2, 10), None)
    assert code_table(square)[[0, 126, 128, 132]].tolist() == [127, -2, 0, 16]


def test_averages():
    x, one = codes((1, 1, 3, 1), 0.5), {"quantization": lf.Quantization(0.25)}
    pool = x.network.pooling2d(x, "average", (1, 3), padding=[(0, 0), (1, 1)], **one).producer
    assert [cell_counts(pool, each).ravel().tolist() for each in (False, True)] == [
        [2, 3, 2],
        [3] * 3,
    ]
    multipliers, shifts = average_multipliers(pool, cell_counts(pool, False))
    np.testing.assert_allclose((multipliers / 2.0**shifts).ravel(), [1, 2 / 3, 1], rtol=1e-9)
    assert rescaling(x.network.mean(x, [2], **one).producer)(np.array([9, -10])).tolist() == [6, -7]


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ((False, False), [0, 0.5, 1, 1]),
        ((True, False), [0, 1 / 3, 2 / 3, 1]),
        ((False, True), [0, 0.25, 0.75, 1]),
    ],
)
def test_where_a_resize_samples(flags, places):
    x = Cases(0).input((1, 2, 2, 1))
    found = samples(x.network.resize(x, (4, 4), "bilinear", *flags).producer, 1)
    np.testing.assert_allclose(found.low + found.fraction, places, rtol=1e-6)


def test_tflites_multipliers_and_gates():
    assert Multiplier.of(0.375)(np.array([4, -4, 100])).tolist() == [2, -2, 38]
    x = np.arange(-(2**15), 2**15) / 2**12
    np.testing.assert_allclose(sigmoid_table() / 2**15, 1 / (1 + np.exp(-x)), atol=3e-4)
    np.testing.assert_allclose(tanh_table(3) / 2**15, np.tanh(x), atol=5e-4)
