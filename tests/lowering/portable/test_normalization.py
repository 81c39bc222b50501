def test_softmax(cases):
    for shape in (1, 1001), (1,), *(cases.shape(cases.integer(1, 4), 11) for _ in range(5)):
        x, axis = cases.input(shape), cases.integer(-len(shape), len(shape) - 1)
        beta, quantization = cases.pick(1, 0.3, 40), cases.quantization(1 / 256)
        cases.output(cases.network.softmax(x, axis, beta, quantization=quantization))
    cases.check(steps=1)
