from tests.support import layers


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
        cases.output(kind(x, cases.input(shape), quantization=cases.quantization(0.2)))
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
