"""Seeded random networks, and the comparison of their results with the reference."""

import math

import numpy as np

import layerfold as lf
from layerfold.support.dimensions import substituted
from layerfold.support.signature import is_float

DTYPES = ["float32", "uint8", "int8"]
CODES = ["uint8", "int8", "int16"]
ALL_DTYPES = [*DTYPES, "int16", "float16", "bfloat16", "int32", "int64", "bool"]


class Cases:
    """Unrelated layers side by side in one network, so that one compilation tests them all."""

    def __init__(self, seed, dtype="float32", plain=False):
        self.network, self.random = lf.Network(), np.random.default_rng(seed)
        self.dtype, self.inputs = np.dtype(dtype), []
        self.quantized = self.dtype.name in CODES and not plain

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shape(self, rank=None, largest=6):
        rank = self.integer(0, 5) if rank is None else rank
        return tuple(self.integer(1, largest) for _ in range(rank))

    def data(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if is_float(dtype):
            return np.asarray(self.random.standard_normal(shape), dtype)
        if dtype.itemsize > 2:
            return np.asarray(self.random.integers(-99, 100, shape), dtype)
        count = 2 if dtype.kind == "b" else 256**dtype.itemsize
        return np.asarray(self.random.integers(0, count, shape)).astype(dtype)

    def zero_point(self, dtype=None):
        low, high = np.iinfo(dtype or self.dtype).min, np.iinfo(dtype or self.dtype).max
        return self.pick(low, high, self.integer(low, high), self.integer(low + 96, high - 96))

    def quantization(self, scale=0.02):
        """None, unless the cases are quantized. 16 bits span the same numbers as 8."""
        if not self.quantized:
            return None
        if self.dtype == "int16":
            zero_point = self.pick(0, 0, self.zero_point())
            return lf.Quantization(scale / 256 * self.random.uniform(0.5, 2), zero_point)
        return lf.Quantization(scale * self.random.uniform(0.5, 2), self.zero_point())

    def input(self, shape, quantization=None):
        return self.feed(self.data(shape), quantization or self.quantization())

    def feed(self, array, quantization=None):
        self.inputs.append(array)
        type = lf.TensorType(array.shape, array.dtype, quantization)
        return self.network.input(f"x{len(self.inputs)}", type)

    def output(self, values):
        for value in values if isinstance(values, tuple) else [values]:
            self.network.output(f"y{len(self.network.outputs)}", value)

    def weights(self, shape, axis, dynamic_range=False):
        """In every form: either signedness, symmetric or not, per tensor or per channel."""
        if not self.quantized and not dynamic_range:
            real = self.data(shape) / math.sqrt(math.prod(shape) / shape[axis])
            return self.network.constant(real.astype(self.dtype))
        dtype, count = self.pick("int8", "int8", "uint8"), self.pick(1, shape[axis])
        symmetric = dtype == "int8" and self.pick(True, True, False)
        points = [0 if symmetric else self.zero_point(dtype) for _ in range(count)]
        scales = self.random.uniform(0.005, 0.01, count) / math.sqrt(math.prod(shape) / shape[axis])
        quantization = lf.Quantization(scales, points, axis if count > 1 else None)
        return self.network.constant(self.data(shape, dtype), quantization=quantization)

    def bias(self, channels):
        if self.pick(False, False, False, True):
            return None
        codes = self.random.integers(-9000, 9000, channels, np.int32)
        codes = codes.astype(self.pick("int32", "int64")) * 256 if self.dtype == "int16" else codes
        return self.network.constant(codes if self.quantized else self.data(channels))

    def compiled(self, target="host", threads=1, **options):
        model = lf.compile(self.network, target, threads, cache=False, **options)
        return lf.Session(model, threads).run(self.inputs)

    def check(self, results=None, steps=0):
        """The network, compiled unless `results` are given, agrees with the reference."""
        expected = lf.evaluate(self.network, self.inputs)
        results = self.compiled() if results is None else results
        outputs = self.network.outputs.values()
        for value, ours, theirs in zip(outputs, results, expected, strict=True):
            assert_close(ours, theirs, steps, describe(value))


def describe(value, depth=3):
    """How a value was made, for a failure's message."""
    op = value.producer
    if op is None or op.mnemonic == "constant" or not depth:
        return str(value.type)
    operands = ", ".join(describe(operand, depth - 1) for operand in op.operands)
    return f"{op.mnemonic}({operands}, {op.attributes}) -> {value.type}"


def assert_close(ours, theirs, steps=0, message=""):
    """Integers are within `steps`, and floats within rounding."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), message
    if is_float(ours.dtype):
        rtol = {"float16": 2**-10, "bfloat16": 2**-7}.get(ours.dtype.name, 1e-4)
        wide = ours.astype(np.float32), theirs.astype(np.float32)
        np.testing.assert_allclose(*wide, rtol=rtol, atol=2e-5, err_msg=message)
    elif not steps:
        np.testing.assert_array_equal(ours, theirs, err_msg=message)
    else:
        wide = ours.astype(np.int64), theirs.astype(np.int64)
        np.testing.assert_allclose(*wide, rtol=0, atol=steps, err_msg=message)


def evaluate(build, *arrays, quantization=None):
    """The reference's result for `build(network, *inputs)`, as a list."""
    cases = Cases(0)
    inputs = [cases.feed(np.asarray(array), quantization) for array in arrays]
    cases.output(build(cases.network, *inputs))
    return lf.evaluate(cases.network, cases.inputs)[0].tolist()


def small_classifier(seed=0, dtype="int8"):
    """A convolution, a residual block, a mean and a fully connected layer."""
    cases = Cases(seed, dtype)
    network, same = cases.network, ((1, 1), (1, 1))

    def centred():
        middle = 128 if dtype == "uint8" else 0
        return lf.Quantization(0.02, middle + cases.integer(-20, 20)) if cases.quantized else None

    def layer(kind, x, shape, axis, **fields):
        weights, bias = cases.weights(shape, axis), cases.bias(shape[axis])
        return kind(x, weights, bias, quantization=centred(), **fields)

    x = cases.input((1, 17, 15, 3), centred())
    x = layer(network.convolution2d, x, (12, 3, 3, 3), 0, stride=(2, 2), padding=same)
    x = network.activation(x, "relu", quantization=x.type.quantization)
    y = layer(network.depthwise_convolution2d, x, (1, 3, 3, 12), 3, padding=same)
    y = layer(network.convolution2d, y, (12, 1, 1, 12), 0)
    x = network.elementwise_binary(x, y, "add", quantization=centred())
    x = network.mean(x, (1, 2), quantization=centred())
    cases.output(layer(network.fully_connected, x, (10, 12), 0))
    return cases


def assert_same_values(before, after):
    """A rewritten network is valid, and has the signature and the results of the original."""
    after.verify()
    assert [*after.inputs, *after.outputs] == [*before.inputs, *before.outputs]
    sizes = dict.fromkeys(before.open_sizes, 5)
    inputs = [
        Cases(0).data(substituted(x.shape, sizes), x.type.dtype) for x in before.inputs.values()
    ]
    for ours, theirs in zip(lf.evaluate(after, inputs), lf.evaluate(before, inputs), strict=True):
        assert_close(ours, theirs)
