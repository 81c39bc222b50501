"""A sum's error does not grow with its length, and one of integers does not overflow."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.lowering import fold_axes, lowering
from tests.support.machine import needs_vulkan, run_on_arm
from tests.support.networks import Cases

WAYS = ["kernels", "portable", "vulkan", pytest.param("cortex-a76", marks=pytest.mark.conformance)]
everywhere = pytest.mark.parametrize("way", WAYS)


def results(cases, way, folder):
    if way == "cortex-a76":
        return run_on_arm(cases.network, cases.inputs, way, folder)
    if way == "vulkan":
        needs_vulkan()
    return cases.compiled("vulkan" if way == "vulkan" else "host", kernels=way == "kernels")


def tenths(*shape):
    """Each addition of these rounds the same way."""
    return np.full(shape, 0.1, np.float32)


def swamped(*shape):
    """Added in turn, all but the first of these are lost."""
    terms = np.full(shape, 2.0**-24.5, np.float32)
    terms.reshape(-1, shape[-1])[0, : shape[-1] if len(shape) > 2 else 1] = 1
    return terms


@everywhere
@pytest.mark.parametrize("terms", [tenths, pytest.param(swamped, marks=pytest.mark.conformance)])
def test_long_sums_keep_their_bound(way, terms, tmp_path):
    cases = Cases(0)
    network = cases.network

    def ones(*shape):
        return network.constant(np.ones(shape, np.float32))

    image, row = cases.feed(terms(1, 301, 299, 17)), cases.feed(terms(1, 400_003))
    small, deep = cases.feed(terms(1, 5, 5, 1500)), cases.feed(terms(1, 20_011))
    for y in (
        network.mean(image, (1, 2)),
        network.reduce(image, (1, 3)),
        network.reduce(row, (1,)),
        network.pooling2d(image, "average", (301, 299)),
        network.pooling2d(image, "l2", (301, 299)),
        network.depthwise_convolution2d(image, ones(1, 301, 299, 17)),
        network.fully_connected(row, ones(2, 400_003)),
        network.convolution2d(small, ones(5, 3, 3, 1500), dilation=(1, 2)),
        network.batch_mat_mul(deep, cases.feed(np.ones((20_011, 4), np.float32))),
        network.l2_normalization(row),
        network.softmax(cases.feed(np.log(terms(1, 400_003)) * np.float32(0.9))),
    ):
        cases.output(y)
    expected = lf.evaluate(network, cases.inputs)
    for ours, theirs in zip(results(cases, way, tmp_path), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@everywhere
def test_a_constant_row_normalizes_to_zero(way, tmp_path):
    cases = Cases(0)
    for size in 7, 768, 50_001:
        rows = np.float32([[1234.567], [-0.1], [3e30]]).repeat(size, 1)
        cases.output(cases.network.layer_normalization(cases.feed(rows)))
    image = cases.feed(np.full((1, 37, 41, 9), 1234.567, np.float32))
    cases.output(cases.network.instance_normalization(image))
    assert [np.abs(y).max() for y in results(cases, way, tmp_path)] == [0] * 4


def test_an_lstms_long_products_keep_their_bound():
    cases, size = Cases(0), 300_000
    network = cases.network

    def each(*shape, value=0.0):
        return [network.constant(np.full(shape, value, np.float32))] * 4

    x, h, c = (cases.feed(a) for a in (tenths(1, size), tenths(1, 2), tenths(1, 2)))
    cases.output(network.lstm(x, h, c, each(2, size, value=3e-5), each(2, 2), each(2))[:2])
    for ours, theirs in zip(cases.compiled(), lf.evaluate(network, cases.inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5)


def test_every_kind_of_long_reduction_finishes_on_a_gpu():
    needs_vulkan()
    cases = Cases(0, "int8")
    network, peaks = cases.network, np.zeros((2, 200_003), np.float32)
    peaks[0, 150_000], peaks[1, -1] = 5, -5
    x, codes = cases.feed(peaks), cases.input((1, 300, 310, 3))
    whole = cases.feed(cases.data((70_001, 2), "int64"))
    for y in (
        *(network.arg_min_max(x, function, 1) for function in ("max", "min")),
        *(network.reduce(x, [1], False, kind) for kind in ("max", "min")),
        network.reduce(x + 1, [1], False, "prod"),
        network.reduce(whole, [0]),
        network.mean(codes, (1, 2), quantization=cases.quantization(0.002)),
        network.pooling2d(codes, "max", (300, 310), quantization=codes.type.quantization),
    ):
        cases.output(y)
    siblings = [network.reduce(cases.feed(tenths(2, 16_000)), [1]) for _ in range(6)]
    cases.output(sum(siblings[1:], siblings[0]))
    cases.check(cases.compiled("vulkan"))


def test_a_gpu_declines_a_long_fold_that_cannot_be_split():
    @lowering
    def decaying(op: lf.dialect.Reduce, x):
        return fold_axes(lambda total, each: total * 0.5 + each, x, [0], x.dtype, 0)

    cases = Cases(0)
    cases.output(cases.network.reduce(cases.input((70_000,)), [0], True, name="long"))
    (placed,) = lf.place(cases.network, "mali-g610,cortex-a76", plugins=[decaying])
    assert (placed.target, "in turn" in placed.declined["mali-g610"]) == ("cortex-a76", True)


@everywhere
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.sampled(3)
def test_a_bias_at_the_limit_keeps_its_sign(way, dtype, tmp_path):
    cases, limit = Cases(0, dtype), 2**31
    network, x = cases.network, cases.input((1, 6, 7, 5), lf.Quantization(1, 100))
    biases = np.int32([limit - 1, -limit, limit - 300, 5000 - limit, 0])
    result = {"quantization": lf.Quantization(limit / 50, 60)}

    def weights(*shape):
        return network.constant(cases.data(shape, "int8"), quantization=lf.Quantization(1))

    for bias in network.constant(biases), cases.feed(biases):
        cases.output(network.convolution2d(x, weights(5, 3, 3, 5), bias, **result))
        cases.output(network.depthwise_convolution2d(x, weights(1, 3, 3, 5), bias, **result))
        cases.output(network.fully_connected(x, weights(5, 5), bias, **result))
        cases.output(
            network.transpose_convolution2d(x, weights(5, 3, 3, 5), bias, (2, 2), **result)
        )
    for y in (*results(cases, way, tmp_path), *lf.evaluate(network, cases.inputs)):
        assert (y == [110, 10, 110, 10, 60]).all()


def test_such_a_layer_keeps_its_kernel():
    cases = Cases(0, "int8")
    x, bias = cases.input((1, 8)), cases.network.constant(np.full(4, 2**31 - 1, np.int32))
    result = {"quantization": cases.quantization()}
    cases.output(cases.network.fully_connected(x, cases.weights((4, 8), 0), bias, **result))
    (dispatch,) = lf.compile(cases.network, profile=True).dispatches
    assert dispatch.kernel != "portable"


@everywhere
def test_products_that_pass_int32_do_not_wrap(way, tmp_path):
    cases, depth = Cases(0, "uint8"), 70_000
    network, unit = cases.network, lf.Quantization(1)
    x = cases.feed(np.full((1, depth), 255, np.uint8), unit)
    result = {"quantization": lf.Quantization(255 * 255 * depth / 200)}
    weights = network.constant(np.full((2, depth), 255, np.uint8), quantization=unit)
    cases.output(network.fully_connected(x, weights, **result))
    cases.output(network.batch_mat_mul(x, x, transpose_right=True, **result))
    for y in (*results(cases, way, tmp_path), *lf.evaluate(network, cases.inputs)):
        assert (y == 200).all()
