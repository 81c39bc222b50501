import numpy as np
import pytest

from layerfold.dialect import ActivationFunction, BinaryOperation, UnaryOperation
from tests.support.machine import needs_cpu
from tests.support.networks import Cases

PARAMETERS = {
    "clamp": {"min": -0.5, "max": 1.25},
    "elu": {"alpha": 0.7},
    "leaky_relu": {"alpha": 0.1},
    "linear": {"alpha": -2, "offset": 0.3},
    "tanh": {"alpha": 1.5, "beta": 0.6},
}
REAL_UNARY = [each for each in UnaryOperation if each != "logical_not"]
SPECIAL = np.array([0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, 100, -100, np.inf, -np.inf, np.nan], "f")


def test_activations(cases):
    for function in ActivationFunction:
        fields = PARAMETERS.get(function, {}) | {"quantization": cases.quantization()}
        cases.output(cases.network.activation(cases.input(cases.shape()), function, **fields))
    cases.check()


def test_unary_operations_and_floor(cases):
    for operation in REAL_UNARY:
        x, quantization = cases.input(cases.shape()), cases.quantization()
        cases.output(cases.network.elementwise_unary(x, operation, quantization=quantization))
    cases.output(cases.network.floor(cases.input((5, 9)), quantization=cases.quantization()))
    cases.check()


def test_sin_far_from_zero():
    cases = Cases(0)
    sizes = [*np.geomspace(1e-3, 3e38, 999), np.inf, np.nan]
    x = cases.feed(np.float32([sizes, np.negative(sizes)]))
    for operation in "sin", "cos":
        cases.output(cases.network.elementwise_unary(x, operation))
    cases.check()


def broadcasting(cases, operations):
    for operation in operations * 3:
        shape = cases.shape()
        shapes = [[cases.pick(size, size, 1) for size in shape] for _ in "ab"]
        operands = [cases.input(each[cases.pick(0, cases.integer(0, 5)) :]) for each in shapes]
        quantization = cases.quantization(cases.pick(0.02, 0.05, 1e-6, 30))
        cases.output(
            cases.network.elementwise_binary(*operands, operation, quantization=quantization)
        )
    return cases


def test_binary_operations_defined_in_integers_give_the_same_bits(cases):
    broadcasting(cases, ["add", "sub", "mul", "maximum", "minimum"]).check()


def test_other_binary_operations_are_within_a_step(cases):
    broadcasting(cases, ["div", "power", "squared_difference"]).check(steps=1)


def test_floors_of_quotients(few_cases):
    broadcasting(few_cases, ["floor_div", "floor_mod"]).check()


def test_plain_integers_at_their_limits(integers):
    cases, network, limits = integers, integers.network, np.iinfo(integers.dtype)
    edges = np.array([limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, limits.max]).astype(
        cases.dtype
    )
    column, row = cases.feed(edges[:, None]), cases.feed(edges)
    for operation in BinaryOperation:
        cases.output(network.elementwise_binary(column, row, operation))
    for operation in "abs", "neg", "sign":
        cases.output(network.elementwise_unary(row, operation))
    for function in "abs", "relu", "square":
        cases.output(network.activation(row, function))
    cases.output(network.activation(row, "clamp", min=-2.5, max=1e30))
    cases.check()


def test_prelu(cases):
    for shapes in ((1, 5, 4, 19), (1, 1, 19)), ((7,), ()), ((3, 1), (2, 1, 4)):
        operands = map(cases.input, shapes)
        cases.output(cases.network.prelu(*operands, quantization=cases.quantization(0.03)))
    cases.check()


@pytest.mark.parametrize("target", ["host", "x86-64"])
def test_special_floats(target):
    cases = Cases(0)
    column, row = cases.feed(SPECIAL[:, None]), cases.feed(SPECIAL)
    for function in ActivationFunction:
        cases.output(cases.network.activation(row, function))
    for operation in REAL_UNARY:
        cases.output(cases.network.elementwise_unary(row, operation))
    for operation in BinaryOperation:
        cases.output(cases.network.elementwise_binary(column, row, operation))
    # Without SSE4.1 and FMA, some of these become calls into IREE's own small C library.
    needs_cpu(target)
    cases.check(cases.compiled(target))
