from layerfold.dialect import ComparisonOperation, LogicalOperation
from tests.support.networks import Cases


def test_comparisons_and_select(any_cases):
    cases, network = any_cases, any_cases.network
    for operation in ComparisonOperation:
        shape = cases.shape()
        x = cases.input(shape)
        other = cases.input([cases.pick(1, size) for size in shape][cases.pick(0, 1) :])
        flags = network.comparison(x, other, operation)
        cases.output((flags, network.comparison(x, x, operation)))
        cases.output(network.select(flags, x, cases.input(other.shape, x.type.quantization)))
    cases.check()


def test_bools(seed):
    cases = Cases(seed, "bool")
    for operation in LogicalOperation:
        both = cases.network.logical_binary(cases.input((3, 1, 19)), cases.input((4, 1)), operation)
        cases.output(cases.network.elementwise_unary(both, "logical_not"))
    for operation in "max", "min":
        cases.output(cases.network.reduce(cases.input((20, 2)), [1], False, operation))
    cases.check()
