import pytest

from layerfold.dialect import ReduceOperation


def test_mean(cases):
    for _ in range(10):
        x = cases.input(cases.shape(largest=9))
        axes = [
            cases.pick(axis, axis - x.rank) for axis in range(x.rank) if cases.pick(True, False)
        ]
        quantization = cases.quantization(0.01)
        cases.output(
            cases.network.mean(x, axes, cases.pick(True, False), quantization=quantization)
        )
    cases.check()


@pytest.mark.parametrize("operation", ReduceOperation)
@pytest.mark.sampled(16)
def test_reduce(cases, operation):
    for axes in (0,), (-1,), (1, 2), (0, 1, 2), ():
        x, quantization = cases.input(cases.shape(3, 3)), cases.quantization(0.05)
        cases.output(cases.network.reduce(x, axes, False, operation, quantization=quantization))
    cases.check(steps=int(operation == "prod"))


def test_plain_integers(integers):
    for operation in ReduceOperation:
        x = integers.input((3, 9, 5))
        integers.output(integers.network.reduce(x, integers.pick([1], [-1, 0]), False, operation))
    integers.check()
