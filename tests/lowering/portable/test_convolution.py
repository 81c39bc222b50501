import numpy as np
import pytest

import layerfold as lf
from tests.support import layers
from tests.support.networks import Cases


def test_groups(cases):
    for groups in 2, 3, 4:
        cases.output(layers.dense(cases, groups))
    cases.check()


def test_weights_that_arrive_at_run_time(cases):
    network, x = cases.network, cases.input((1, 6, 5, 3))
    for kind, shape in (
        (network.convolution2d, (4, 2, 3, 3)),
        (network.depthwise_convolution2d, (1, 3, 2, 6)),
        (network.fully_connected, (5, 3)),
    ):
        weights = cases.input(shape)
        if cases.dtype == "int16":
            weights = cases.feed(cases.data(shape, "int8"), lf.Quantization(0.02))
        cases.output(kind(x, weights, quantization=cases.quantization(0.2)))
    cases.check()


def test_a_depthwise_window_too_large_to_unroll(cases):
    x, weights = cases.input((1, 15, 14, 3)), cases.weights((1, 13, 13, 3), 3)
    quantization = cases.quantization()
    cases.output(cases.network.depthwise_convolution2d(x, weights, quantization=quantization))
    cases.check()


def test_a_stride_over_a_window_of_one_tap(cases):
    x, weights = cases.input((1, 31, 68, 43)), cases.weights((2, 1, 3, 43), 0)
    quantization = cases.quantization()
    cases.output(cases.network.convolution2d(x, weights, stride=(2, 2), quantization=quantization))
    cases.check(cases.compiled(kernels=False))


def _filtered(cases, kind, image, filters, axis, layout, **fields):
    """`image` and `filters` have their channels last."""
    if layout.startswith("nc"):
        image = image[0], image[-1], *image[1:-1]
        filters = (filters[0], filters[3], *filters[1:3]) if axis == 0 else filters
    operands = cases.input(image), cases.weights(filters, axis), cases.bias(filters[axis])
    cases.output(kind(*operands, layout=layout, quantization=cases.quantization(0.03), **fields))


def test_channels_first_and_three_dimensions(cases):
    network, window = cases.network, {"stride": (2, 1), "padding": [(1, 0), (2, 1)]}
    _filtered(
        cases, network.convolution2d, (2, 6, 5, 4), (6, 3, 2, 2), 0, "nchw", groups=2, **window
    )
    _filtered(
        cases, network.depthwise_convolution2d, (1, 6, 5, 3), (1, 3, 2, 6), 3, "nchw", **window
    )
    for layout in "ndhwc", "ncdhw":
        fields = {name: cases.shape(3, 2) for name in ("stride", "dilation")}
        fields["padding"] = [(cases.integer(0, 2), cases.integer(0, 2)) for _ in "dhw"]
        filters = *cases.shape(3, 3), 3, cases.pick(1, 9)
        _filtered(cases, network.convolution3d, (2, 5, 6, 7, 3), filters, 4, layout, **fields)
    cases.check()


def test_transposed(cases):
    for _ in range(5):
        image, fields = (cases.pick(1, 2), *cases.shape(2, 5), 3), {"stride": cases.shape(2, 3)}
        filters = cases.pick(1, 5, 16), *cases.shape(2, 5), 3
        fields["padding"] = [(cases.integer(0, 4), cases.integer(0, 2)) for _ in "hw"]
        if cases.pick(True, False):
            fields["output_size"] = cases.shape(2, 14)
        else:
            fields["padding"] = [((taps - 1) // 2, taps // 2) for taps in filters[1:3]]
        _filtered(
            cases,
            cases.network.transpose_convolution2d,
            image,
            filters,
            0,
            cases.pick("nhwc", "nchw"),
            **fields,
        )
    cases.check()


@pytest.mark.parametrize("kernels", [True, False])
def test_dynamic_range(seed, kernels):
    cases = Cases(seed)
    network, x = cases.network, cases.input((1, 9, 8, 7))
    for kind, shape, axis in (
        (network.convolution2d, (19, 2, 3, 7), 0),
        (network.depthwise_convolution2d, (1, 3, 3, 14), 3),
        (network.transpose_convolution2d, (4, 2, 2, 7), 0),
        (network.fully_connected, (37, 7), 0),
    ):
        y = kind(x, cases.weights(shape, axis, dynamic_range=True), cases.bias(shape[axis]))
        cases.output(layers.with_epilogue(cases, y))
    cases.check(cases.compiled(kernels=kernels))


def test_sums_of_16_bit_products_do_not_overflow():
    cases = Cases(0, "int16")
    x = cases.feed(np.full((1, 3000), -32768, np.int16), lf.Quantization(1))
    weights = cases.network.constant(
        np.full((1, 3000), -128, np.int8), quantization=lf.Quantization(1)
    )
    cases.output(cases.network.fully_connected(x, weights, quantization=lf.Quantization(2**22)))
    assert cases.compiled()[0].item() == lf.evaluate(cases.network, cases.inputs)[0].item() == 3000


@pytest.mark.parametrize("kernels", [True, False])
def test_tiny_and_huge_scales_of_a_channel(kernels):
    cases = Cases(0, "int8")
    scales = lf.Quantization([1e-45, 1.2e-38, 1e-20, 0.001, 1e30], axis=0)
    weights = cases.network.constant(cases.data((5, 8)), quantization=scales)
    cases.output(
        cases.network.fully_connected(
            cases.input((3, 8)), weights, quantization=cases.quantization()
        )
    )
    cases.check(cases.compiled(kernels=kernels))
