import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import Cases


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_between_floats_and_codes(seed, dtype):
    cases = Cases(seed, dtype)
    network = cases.network
    edges = np.array([0.25, 0.75, -0.25, -0.75, 1e30, -1e30, np.inf, -np.inf, np.nan], "f")
    per_axis = lf.Quantization([0.01, 0.1, 1], [cases.zero_point() for _ in range(3)], axis=1)
    for real, quantization in (
        (edges, lf.Quantization(0.5, 100)),
        (cases.data((7, 11), "f"), cases.quantization()),
        (cases.data((2, 3, 5), "f"), per_axis),
    ):
        cases.output(network.quantize(cases.feed(real), dtype=dtype, quantization=quantization))
        cases.output(network.dequantize(cases.input(real.shape, quantization)))
    cases.check()


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_between_codes(seed, dtype):
    cases = Cases(seed, dtype)
    x = cases.feed(np.arange(256).astype(dtype), lf.Quantization(0.5, 100))
    flipped = {"int8": ("uint8", 228), "uint8": ("int8", -28)}[dtype]
    for scale in 0.5, 0.3, 1.0, 1e-9, 1e9:
        for storage, zero_point in flipped, (dtype, 7):
            quantization = lf.Quantization(scale, zero_point)
            cases.output(cases.network.quantize(x, dtype=storage, quantization=quantization))
    cases.check()
