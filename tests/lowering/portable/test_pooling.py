import pytest

from tests.support import layers


@pytest.mark.parametrize(("function", "steps"), [("max", 0), ("average", 0), ("l2", 1)])
def test_pooling(cases, function, steps):
    for _ in range(6):
        extent, size, fields = layers.window(cases)
        x = cases.input((cases.pick(1, 2), *extent, cases.pick(*layers.CHANNELS)))
        fields = {"stride": fields["stride"], "padding": fields["padding"]}
        fields |= {flag: cases.pick(True, False) for flag in ("ceil", "count_padding")}
        quantization = cases.pick(x.type.quantization, cases.quantization())
        cases.output(
            cases.network.pooling2d(x, function, size, quantization=quantization, **fields)
        )
    cases.check(steps=steps)
