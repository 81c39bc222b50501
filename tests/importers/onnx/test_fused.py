"""ONNX Runtime's fused operators, against it."""

import pytest

from tests.support.onnx import Graph

DOMAIN = {"domain": "com.microsoft"}


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_convolution(activation, parameters):
    g, fields = Graph(), DOMAIN | {"activation": activation}
    fields |= {"activation_params": parameters} if parameters else {}
    x, w = g.input(2, 4, 5, 5), g.noise(4, 2, 3, 3)
    summed = g.FusedConv(x, w, g.noise(4), x, group=2, pads=[1] * 4, **fields)
    g.check([summed, g.FusedConv(x, g.noise(3, 4, 2, 2), **fields)])


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Softplus", {}),
        ("Softsign", {}),
        ("Elu", {"alpha": 0.5}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("ThresholdedRelu", {"alpha": 0.2}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("ScaledTanh", {"alpha": 0.3, "beta": 0.4}),
        ("ParametricSoftplus", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 1.1}),
    ],
)
def test_gemm(activation, parameters):
    g, fields = Graph(), {f"activation_{name}": x for name, x in parameters.items()}
    operands = g.input(3, 4), g.noise(5, 4), g.noise(5)
    g.check(g.FusedGemm(*operands, transB=1, beta=2.0, activation=activation, **fields, **DOMAIN))


@pytest.mark.parametrize(
    ("left", "right", "flags"),
    [
        ((2, 4, 3), (4, 5), ["transA"]),
        ((2, 3, 4), (2, 5, 4), ["transB"]),
        ((4,), (5, 4), ["transA", "transB"]),
        ((3, 2, 6, 4), (5, 2, 6, 4), ["transBatchA", "transBatchB", "transB"]),
    ],
)
def test_matmul(left, right, flags):
    g, fields = Graph(), dict.fromkeys(flags, 1)
    g.check(g.FusedMatMul(g.input(*left), g.input(*right), alpha=0.5, **fields, **DOMAIN))
