import pytest

from layerfold.dialect import PoolingFunction
from tests.support import layers


@pytest.mark.parametrize(("function", "steps"), [("max", 0), ("average", 0), ("l2", 1)])
@pytest.mark.sampled(11)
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


def test_three_dimensions_and_a_single_window(cases):
    network = cases.network
    for function in PoolingFunction:
        x, fields = cases.input((1, 5, 4, 6, 5)), {"quantization": cases.quantization()}
        padding = [(cases.integer(0, 2), cases.integer(0, 2)) for _ in "dhw"]
        options = *(cases.pick(True, False) for _ in "ab"), cases.pick("ndhwc", "ncdhw")
        cases.output(
            network.pooling3d(
                x, function, cases.shape(3, 3), cases.shape(3, 3), padding, *options, **fields
            )
        )
        cases.output(
            network.pooling2d(
                cases.input((2, 3, 4, 5)), function, (2, 3), (0, 0), layout="nchw", **fields
            )
        )
    cases.check(steps=1)
