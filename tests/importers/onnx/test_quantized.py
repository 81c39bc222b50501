"""All three forms of quantized model stay in integers."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import MultiplyAccumulate
from tests.support.onnx import Graph, imported, layers

SCALE, ZERO = np.float32(0.05), np.uint8(120)
MICROSOFT = {"domain": "com.microsoft"}


def real(g, *shape):
    return g.DequantizeLinear(g.input(*shape, dtype="uint8"), SCALE, ZERO)


def scales(g, count):
    return np.float32(g.random.uniform(0.001, 0.002, count))


def weights(g, *shape, axis=0):
    each = scales(g, shape[axis])
    codes, zeros = g.noise(*shape, dtype="int8"), np.zeros(shape[axis], np.int8)
    bias = g.DequantizeLinear(np.int32(g.noise(shape[axis]) * 3000), each * SCALE, axis=0)
    return g.DequantizeLinear(codes, each, zeros, axis=axis), bias


QDQ = {
    "convolution": lambda g: g.Relu(g.Conv(real(g, 1, 3, 6, 6), *weights(g, 5, 3, 3, 3))),
    "depthwise 1D": lambda g: g.Conv(real(g, 1, 4, 9), *weights(g, 4, 1, 3), group=4, pads=[1, 1]),
    "transposed": lambda g: g.ConvTranspose(
        real(g, 1, 3, 3, 3), *weights(g, 3, 4, 2, 2, axis=1), strides=[2, 2]
    ),
    "gemm": lambda g: g.Gemm(real(g, 2, 9), *weights(g, 4, 9), transB=1),
    "a float bias": lambda g: g.Add(
        g.noise(4), g.MatMul(real(g, 2, 3, 9), weights(g, 9, 4, axis=1)[0])
    ),
    "two activations": lambda g: g.MatMul(real(g, 2, 3, 2), real(g, 2, 2, 3)),
    "add": lambda g: g.Clip(g.Add(real(g, 2, 5), real(g, 5)), 0.0, 6.0),
    "pool": lambda g: g.Flatten(
        g.GlobalAveragePool(g.MaxPool(real(g, 1, 2, 4, 4), kernel_shape=[2, 2]))
    ),
    "concat": lambda g: g.Concat(g.HardSigmoid(real(g, 2, 3)), real(g, 1, 3), axis=0),
    "softmax": lambda g: g.Softmax(g.Transpose(real(g, 2, 3))),
}


def assert_no_floats(network):
    assert not [op for op in network.ops if op.results[0].type.is_float]


@pytest.mark.parametrize("build", QDQ.values(), ids=QDQ)
def test_qdq(build):
    g = Graph()
    assert_no_floats(g.check(g.QuantizeLinear(build(g), SCALE * 2, np.uint8(90)), steps=1))


def test_a_float_result_that_is_read_too_keeps_its_layer_in_floats():
    g = Graph()
    y = g.Conv(real(g, 1, 3, 4, 4), *weights(g, 5, 3, 1, 1))
    assert layers(g.check([y, g.QuantizeLinear(y, SCALE, ZERO)], 1)).count("convolution2d") == 1


def test_qlinear_operators():
    """Weights have 7 bits: on x86 without VNNI, ONNX Runtime's sums of larger ones saturate."""
    g, both = Graph(), (SCALE, ZERO)
    w = g.noise(4, 3, 3, 3, dtype="int8") // 2, scales(g, 4), np.zeros(4, np.int8)
    x = g.QLinearConv(
        g.input(1, 3, 7, 7, dtype="uint8"), *both, *w, *both, np.int32([1, -900, 5, 70])
    )
    a, b = g.input(1, 4, 5, 5, dtype="uint8"), g.input(1, 4, 1, 1, dtype="uint8")
    matrix = g.noise(5, 3, dtype="int8") // 2, scales(g, 3), np.zeros(3, np.int8)
    outputs = [
        x,
        g.QLinearMatMul(a, *both, *matrix, *both),
        g.QGemm(
            g.input(2, 5, dtype="uint8"), *both, *matrix, np.int32([9, 0, -500]), *both, **MICROSOFT
        ),
        *(
            getattr(g, name)(a, *both, b, *both, SCALE * 4, ZERO, **MICROSOFT)
            for name in ("QLinearAdd", "QLinearMul")
        ),
        *(
            getattr(g, f"QLinear{name}")(a, *both, SCALE / 4, np.uint8(9), **MICROSOFT, **fields)
            for name, fields in {
                "AveragePool": {"kernel_shape": [2, 2], "channels_last": 1},
                "GlobalAveragePool": {},
                "LeakyRelu": {"alpha": 0.1},
                "Sigmoid": {},
            }.items()
        ),
        g.QLinearSoftmax(a, *both, np.float32(1 / 256), np.uint8(0), axis=1, opset=13, **MICROSOFT),
        g.QLinearConcat(*both, a, SCALE * 2, ZERO, a, *both, axis=1, **MICROSOFT),
    ]
    assert_no_floats(g.check(outputs, steps=1, compiled=True))


def test_sums_of_full_range_products_do_not_saturate():
    g, each = Graph(), np.float32([0.001, 0.002, 0.0015])
    x, matrix = g.input(8, 16, dtype="uint8"), g.noise(16, 3, dtype="int8")
    y = g.QLinearMatMul(x, SCALE, ZERO, matrix, each, np.zeros(3, np.int8), SCALE, ZERO)
    exact = np.rint((g.feed[x].astype(int) - int(ZERO)) @ matrix * each) + ZERO
    (ours,) = lf.Session(lf.compile(imported(g.model(y)), cache=False)).run(g.feed)
    np.testing.assert_array_equal(ours, exact.clip(0, 255))


def test_dynamic_quantization_multiplies_integers():
    g = Graph()
    codes, scale, zero = g.DynamicQuantizeLinear(g.input(2, 3, 20), outputs=3)
    sums = g.MatMulInteger(codes, g.noise(20, 7, dtype="uint8"), zero, g.noise(7, dtype="uint8"))
    image, _, point = g.DynamicQuantizeLinear(g.input(1, 3, 5, 5), outputs=3)
    filters = g.noise(4, 3, 3, 3, dtype="uint8")
    outputs = [
        sums,
        g.Mul(g.Cast(sums, to=1), g.Mul(scale, scales(g, 7))),
        g.ConvInteger(image, filters, point, np.uint8(100), pads=[1, 0, 2, 1]),
        g.DynamicQuantizeMatMul(
            g.input(3, 8), g.noise(8, 5, dtype="int8") // 2, scales(g, 5), **MICROSOFT
        ),
    ]
    products = [op for op in g.check(outputs, compiled=True) if isinstance(op, MultiplyAccumulate)]
    assert len(products) >= 3
    assert all(op.input.type.dtype == "uint8" and op.gives_sums for op in products)
