import numpy as np

from layerfold.dialect import ActivationFunction, BinaryOperation
from tests.support.networks import Cases

PARAMETERS = {
    "clamp": {"min": -0.5, "max": 1.25},
    "elu": {"alpha": 0.7},
    "leaky_relu": {"alpha": 0.1},
    "linear": {"alpha": -2, "offset": 0.3},
    "tanh": {"alpha": 1.5, "beta": 0.6},
}
SPECIAL = np.array([0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, 100, -100, np.inf, -np.inf, np.nan], "f")


def test_activations(cases):
    for function in ActivationFunction:
        fields = PARAMETERS.get(function, {}) | {"quantization": cases.quantization()}
        cases.output(cases.network.activation(cases.input(cases.shape()), function, **fields))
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


def test_prelu(cases):
    for shapes in ((1, 5, 4, 19), (1, 1, 19)), ((7,), ()), ((3, 1), (2, 1, 4)):
        operands = map(cases.input, shapes)
        cases.output(cases.network.prelu(*operands, quantization=cases.quantization(0.03)))
    cases.check()


def test_special_floats():
    cases = Cases(0)
    column, row = cases.feed(SPECIAL[:, None]), cases.feed(SPECIAL)
    for function in ActivationFunction:
        cases.output(cases.network.activation(row, function))
    for operation in BinaryOperation:
        cases.output(cases.network.elementwise_binary(column, row, operation))
    cases.check()
