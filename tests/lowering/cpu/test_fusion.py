import pytest

import layerfold as lf
from tests.support.networks import Cases, small_classifier


def dispatches(network, **options):
    """How many kernels, and how many portable loops, a network lowers to."""
    text = lf.emit(network, "lowered", **options)
    return text.count("flow.dispatch @"), text.count("linalg.generic")


def convolve(cases, x, quantization=None):
    weights = cases.weights((x.shape[3], 1, 1, x.shape[3]), 0)
    return cases.network.convolution2d(
        x, weights, quantization=quantization or cases.quantization()
    )


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_clamps_and_a_residual_add_join_the_kernel(dtype):
    cases = Cases(1, dtype)
    network, x = cases.network, cases.input((1, 4, 4, 8))
    y = convolve(cases, x)
    y = network.activation(y, "relu", quantization=y.type.quantization)
    y = network.activation(y, "clamp", min=-1, max=1, quantization=y.type.quantization)
    y = network.elementwise_binary(y, convolve(cases, x), "add", quantization=cases.quantization())
    cases.output(network.activation(y, "relu", quantization=y.type.quantization))
    assert dispatches(network) == (2, 0)
    cases.check()


def test_a_kernels_own_input_can_be_its_residual():
    cases = Cases(4, "uint8")
    x, quantization = cases.input((1, 5, 3, 20)), cases.quantization()
    cases.output(
        cases.network.elementwise_binary(x, convolve(cases, x), "add", quantization=quantization)
    )
    assert dispatches(cases.network) == (1, 0)
    cases.check()


def test_what_must_not_fuse_is_still_right():
    cases = Cases(2, "int8")
    network, x = cases.network, cases.input((1, 4, 4, 8))
    also_an_output = convolve(cases, x)
    cases.output(also_an_output)
    quantization = also_an_output.type.quantization
    cases.output(network.activation(also_an_output, "relu", quantization=quantization))
    cases.output(network.activation(convolve(cases, x), "relu", quantization=cases.quantization()))
    twice = convolve(cases, x)
    for left, right, scale in (
        (twice, twice, 0.05),
        (convolve(cases, x), cases.input((8,)), 0.05),
        (convolve(cases, x), x, 1e-7),
    ):
        quantization = cases.quantization(scale)
        cases.output(network.elementwise_binary(left, right, "add", quantization=quantization))
    assert dispatches(network, passes=[]) == (9, 0)  # Five products, and four kernels after them.
    cases.check()


def test_disjoint_clamps_give_the_later_bound():
    cases = Cases(3)
    y = cases.network.activation(convolve(cases, cases.input((1, 2, 2, 3))), "clamp", min=2, max=3)
    cases.output(cases.network.activation(y, "clamp", min=-1, max=1))
    assert (cases.compiled()[0] == 1).all()


def test_kernels_can_be_turned_off():
    network = small_classifier().network
    assert dispatches(network)[0] == 5
    assert dispatches(network, kernels=False)[0] == 0
