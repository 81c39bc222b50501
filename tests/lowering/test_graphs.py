"""Random chains of every layer. IREE fuses neighbours, so each op alone does not show enough."""

import math

import numpy as np
import pytest

from tests.support import layers
from tests.support.machine import run_on_arm
from tests.support.networks import DTYPES, Cases

SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.conformance) for seed in range(2, 20))]


def grow(cases, x):
    """One more layer, or a few, after an NHWC value. All are exact in 8 bits."""
    network, (_, height, width, channels) = cases.network, x.shape
    rescaled = {"quantization": cases.pick(x.type.quantization, cases.quantization())}
    size = min(cases.pick(1, 2, 3), height), min(cases.pick(1, 2, 3), width)
    window = {"stride": [cases.pick(1, 1, 2)] * 2, "padding": [cases.pick((0, 0), (0, 1))] * 2}
    sampling = "nearest" if cases.quantized else cases.pick("nearest", "bilinear")

    def convolve():
        weights = cases.weights((cases.pick(*layers.CHANNELS), *size, channels), 0)
        return network.convolution2d(x, weights, **window, **rescaled)

    def pad():
        padding = [(0, 0), *((cases.pick(0, 0, 1), cases.pick(0, 0, 1)) for _ in "hwc")]
        return network.pad(x, padding, mode=cases.pick("constant", "constant", "symmetric"))

    def combine(other):
        return network.elementwise_binary(x, other, cases.pick("add", "mul", "sub"), **rescaled)

    def concat():
        other = network.activation(x, "abs", quantization=x.type.quantization)
        return network.concat([x, other], cases.integer(1, 3)) if x.type.size < 50_000 else x

    def spread():
        weights = cases.weights((cases.pick(3, 8), *size, channels), 0)
        stride = (2, 1) if x.type.size < 50_000 else (1, 1)
        return network.transpose_convolution2d(x, weights, stride=stride, **rescaled)

    def gather():
        axis = cases.integer(1, 3)
        indices = cases.random.integers(-2, x.shape[axis] + 1, x.shape[axis], np.int32)
        places = cases.pick(cases.feed, network.constant)(indices)
        return network.gather(x, places, axis, bounds="lenient")

    def select():
        flags = cases.feed(cases.data(cases.pick(x.shape, (channels,)), bool))
        return network.select(flags, x, network.reverse_v2(x, [cases.integer(1, 3)]))

    def regions():
        if cases.quantized:
            return x
        corners = np.sort(cases.random.uniform(0, (width, height), (2, 2, 2)), 1)
        boxes, images = cases.feed(np.float32(corners).reshape(2, 4)), np.int32([x.shape[0] - 1, 0])
        layer = cases.pick(network.roi_align, network.roi_pool)
        return layer(x, boxes, network.constant(images), (min(height, 7), min(width, 5)))

    return cases.pick(
        regions,
        spread,
        gather,
        select,
        lambda: network.tile(x, (1, 1, 1 + (x.type.size < 50_000), 1)),
        lambda: network.channel_shuffle(x, 2 - channels % 2),
        lambda: network.reduce(x, [cases.integer(1, 3)], True, "max", **rescaled),
        lambda: x if cases.quantized else network.l2_normalization(x, 1.0),
        convolve,
        pad,
        concat,
        lambda: network.depthwise_convolution2d(
            x, cases.weights((1, *size, channels), 3), **window, **rescaled
        ),
        lambda: network.pooling2d(x, cases.pick("max", "average"), size, **window, **rescaled),
        lambda: network.activation(x, cases.pick("relu", "hard_swish", "sigmoid"), **rescaled),
        lambda: network.prelu(x, cases.input((channels,)), **rescaled),
        lambda: network.resize(x, (min(2 * height, 70), cases.pick(width, 9)), sampling),
        lambda: network.strided_slice(
            x, (0, 0, 0, channels // 3), x.shape, (1, 1, cases.pick(1, 2), 1)
        ),
        lambda: network.space_to_batch_nd(x, (2, 1), [(0, height % 2), (0, 0)]),
        lambda: network.transpose(x, [0, *cases.random.permutation([1, 2, 3])]),
        lambda: network.reshape(x, (x.shape[0], *cases.random.permutation(x.shape[1:]))),
        lambda: combine(network.mean(x, cases.pick((1, 2), (3,), (2,)), True, **rescaled)),
        lambda: combine(cases.input(cases.pick(x.shape, (channels,), ()))),
        lambda: network.reshape(
            network.transpose(
                network.reshape(x, (x.shape[0], math.prod(x.shape[1:3]), channels)), (0, 2, 1)
            ),
            x.shape,
        ),
    )()


def random_graph(seed, dtype):
    cases = Cases([seed, DTYPES.index(dtype)], dtype)
    for _ in range(3):
        side = cases.pick(1, 7, 16, 33, 64)
        x = cases.input((cases.pick(1, 1, 2), side, cases.pick(side, 10), cases.pick(3, 8, 28, 42)))
        for _ in range(8):
            x = grow(cases, x)
            if cases.pick(*[False] * 5, True):
                cases.output(x)
        cases.output(x)
    return cases


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(3)
def test_on_the_host(seed, dtype):
    cases = random_graph(seed, dtype)
    cases.check(cases.compiled(threads=1 + seed % 4 // 2, kernels=seed % 2 == 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_under_qemu(seed, tmp_path):
    cases = random_graph(seed + 100, DTYPES[seed % 3])
    cases.check(run_on_arm(cases.network, cases.inputs, "cortex-a76", tmp_path, kernels=seed % 2))


def test_a_pool_whose_result_is_padded_or_joined():
    cases = Cases(0)
    network = cases.network
    first, second = (
        network.pooling2d(cases.input((1, 32, 32, 42)), "max", (2, 2), (2, 2)) for _ in "ab"
    )
    cases.output(network.pad(first, [(0, 0), (0, 0), (0, 0), (0, 6)]))
    cases.output(network.concat([second, cases.input((1, 16, 16, 5))], 3))
    cases.check()


def test_arithmetic_on_constants_beside_another_cpus_kernels(tmp_path):
    cases = Cases(0, "int8")
    cases.output(layers.pointwise(cases))
    cases.output(layers.dense(cases, groups=2))
    cases.output(cases.network.dequantize(cases.weights((30, 40), 0)))
    cases.check(run_on_arm(cases.network, cases.inputs, "cortex-a76", tmp_path))
