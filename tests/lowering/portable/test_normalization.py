from layerfold.dialect import Neighbourhood, NormalizationMethod


def test_softmax(cases):
    for shape in (1, 1001), (1,), *(cases.shape(cases.integer(1, 4), 11) for _ in range(5)):
        x, axis = cases.input(shape), cases.integer(-len(shape), len(shape) - 1)
        beta, quantization = cases.pick(1, 0.3, 40), cases.quantization(1 / 256)
        cases.output(cases.network.softmax(x, axis, beta, quantization=quantization))
    cases.check(steps=1)


def test_the_others(few_cases):
    cases, network = few_cases, few_cases.network

    def add(kind, x, *operands, **fields):
        cases.output(kind(x, *operands, quantization=cases.quantization(0.03), **fields))

    add(network.log_softmax, cases.input((3, 17, 2)), cases.pick(0, 1, -1), beta=cases.pick(1, 30))
    for layout in "nhwc", "nchw":
        for rank in 2, 4:
            x = cases.input(cases.shape(rank))
            channels = x.shape[1 if layout == "nchw" else -1]
            statistics = [cases.feed(abs(cases.data(channels, "f"))) for _ in range(4)]
            add(network.batch_normalization, x, *statistics, epsilon=0.1, layout=layout)
            add(network.l2_normalization, x, layout=layout)
        add(network.instance_normalization, x, 1.5, -0.2, 0.01, layout)
    for neighbourhood in Neighbourhood:
        for method in NormalizationMethod:
            fields = cases.integer(1, 7), 0.3, 0.75, 2.0, neighbourhood, method
            add(
                network.normalization,
                cases.input(cases.shape(4)),
                *fields,
                cases.pick("nhwc", "nchw"),
            )
    cases.check(steps=1)
