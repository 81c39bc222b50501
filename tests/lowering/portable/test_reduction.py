def test_mean(cases):
    for _ in range(10):
        x = cases.input(cases.shape(largest=9))
        axes = [
            cases.pick(axis, axis - x.rank) for axis in range(x.rank) if cases.pick(True, False)
        ]
        quantization = cases.quantization(0.01)
        cases.output(
            cases.network.mean(x, axes, cases.pick(True, False), quantization=quantization)
        )
    cases.check()
