"""Whole networks, as exporters write them."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import Permutation, Spatial
from tests.support.machine import corpus
from tests.support.networks import Cases, assert_same_values

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def count(network, kind):
    return sum(isinstance(op, kind) for op in network)


def blocks(cases, x, convolve, axis):
    """Residual adds, broadcast constants, concats and softmaxes, with the channels on `axis`."""
    network = cases.network

    def rescaled():
        return {"quantization": x.type.quantization}

    for _ in range(cases.integer(3, 6)):
        channels = x.shape[axis]
        shape = (channels,) if axis == 3 else (channels, 1, 1)
        scale = network.constant(cases.data(shape), quantization=cases.quantization())
        y = network.multiplication(convolve(x, channels), scale, **rescaled())
        y = convolve(network.activation(y, "relu", **rescaled()), channels)
        x = network.addition(x, y, **rescaled())
        gate = network.softmax(convolve(x, 4), axis, **rescaled())
        x = convolve(network.concat([gate, x], axis), cases.pick(4, 6))
    return x


def nchw_convolution(cases, x, channels):
    weights, same = cases.weights((channels, x.shape[1], 3, 3), 0), ((1, 1), (1, 1))
    return cases.network.convolution2d(
        x, weights, padding=same, layout="nchw", quantization=x.type.quantization
    )


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("seed", range(3))
def test_nchw_convolutions_between_transposes_leave_none(seed, dtype):
    cases = Cases(seed, dtype)
    network = cases.network

    def convolve(x, channels):
        y = nchw_convolution(cases, network.transpose(x, FIRST), channels)
        return network.transpose(y, LAST)

    cases.output(blocks(cases, cases.input((1, 4, 4, 4)), convolve, axis=3))
    optimized = lf.optimize(network, check=True)
    assert (count(network, Permutation) >= 24, count(optimized, Permutation)) == (True, 0)
    assert_same_values(network, optimized)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("seed", range(3))
def test_an_nchw_network_keeps_a_transpose_at_each_end(seed, dtype):
    cases = Cases(seed, dtype)
    x = cases.input((1, 4, 4, 4))
    cases.output(blocks(cases, x, lambda *given: nchw_convolution(cases, *given), axis=1))
    optimized = lf.optimize(cases.network, check=True)
    assert count(optimized, Permutation) == 2
    assert not any(op.channels_first for op in optimized if isinstance(op, Spatial))
    assert_same_values(cases.network, optimized)


def test_attention_keeps_only_the_transposes_that_move_its_heads():
    cases = Cases(0)
    network, x = cases.network, cases.input((1, 5, 12))

    def heads(order):
        projected = network.fully_connected(x, cases.weights((12, 12), 0))
        return network.transpose(network.reshape(projected, (1, 5, 3, 4)), order)

    keys = network.transpose(heads((0, 2, 1, 3)), (0, 1, 3, 2))
    scores = network.softmax(network.batch_mat_mul(heads((0, 2, 1, 3)), keys) * 0.5)
    mixed = network.transpose(network.batch_mat_mul(scores, heads((0, 2, 1, 3))), (0, 2, 1, 3))
    cases.output(network.reshape(mixed, x.shape))
    optimized = lf.optimize(network, check=True)
    assert count(optimized, Permutation) <= 4
    assert_same_values(network, optimized)


def test_scales_follow_the_outputs_of_weights_that_absorb_a_transpose():
    cases = Cases(1, "int8")
    network, quantization = cases.network, lf.Quantization(np.linspace(0.001, 0.006, 6), axis=0)
    weights = network.constant(cases.data((6, 5)), quantization=quantization)
    bias = network.constant(np.int32([900, -900, 0, 5000, 70, -3000]))
    y = network.fully_connected(
        cases.input((1, 5)), weights, bias, quantization=lf.Quantization(0.1)
    )
    cases.output(network.transpose(network.reshape(y, (1, 2, 3)), (0, 2, 1)))
    optimized = lf.optimize(network)
    assert count(optimized, Permutation) == 0
    assert_same_values(network, optimized)


@pytest.mark.parametrize(
    ("model", "mnemonic", "before"),
    [("mobilenet_v2_pytorch_int8", "pad", 18), ("basic_pitch_float", "transpose", 44)],
)
def test_real_models_keep_none(model, mnemonic, before):
    network = lf.load(corpus(f"tflite/{model}.tflite"))
    found = [sum(op.mnemonic == mnemonic for op in n) for n in (network, lf.optimize(network))]
    assert found == [before, 0]
