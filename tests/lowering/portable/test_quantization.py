from itertools import product

import numpy as np
import pytest

import layerfold as lf
from layerfold.support.signature import is_float
from tests.support.machine import needs_cpu
from tests.support.networks import ALL_DTYPES, CODES, Cases


@pytest.mark.parametrize("dtype", CODES)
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


def test_between_widths(seed):
    cases = Cases(seed)
    for source, result in product([*CODES, "int32"], repeat=2):
        codes = np.append(cases.data(30, source), [np.iinfo(source).min, np.iinfo(source).max])
        x = cases.feed(codes.astype(source), lf.Quantization(0.02, cases.pick(0, 100)))
        quantization = lf.Quantization(cases.pick(0.02, 0.0003, 7), cases.pick(0, 100))
        cases.output(cases.network.quantize(x, dtype=result, quantization=quantization))
        cases.output(cases.network.dequantize(x, dtype=cases.pick("float32", "bfloat16")))
    cases.check()


@pytest.mark.parametrize("target", ["host", "x86-64"])
def test_casts_between_all_types(target):
    cases = Cases(0)
    reals = [0, -0.0, 0.9, -0.9, 1.5, -2.5, 1e-6, 127.9, -129, 255.5, 256, 2049, 2051, 65519, 65520]
    reals += [2**31, -(2**31), 1e19, -1e19, np.inf, -np.inf, np.nan, 1.00390625, 1.01171875]
    wholes = [0, 1, -1, 127, 128, -129, 256, 32768, 2**24 + 1, 2**31, -(2**31), 2**63 - 1]
    for source in ALL_DTYPES:
        with np.errstate(over="ignore"):
            x = cases.feed(np.array(reals if "float" in source else wholes).astype(source))
        cases.output(tuple(cases.network.cast(x, dtype=result) for result in ALL_DTYPES))
    needs_cpu(target)
    for ours, theirs in zip(
        cases.compiled(target), lf.evaluate(cases.network, cases.inputs), strict=True
    ):
        np.testing.assert_array_equal(
            *(y.astype("f") if is_float(y.dtype) else y for y in (ours, theirs)), strict=True
        )


def test_fake_quantization():
    cases = Cases(0)
    for dequantize in True, False:
        cases.output(cases.network.fake_quantization(cases.input((99,)), -1, 1.7, dequantize))
    cases.check()
