"""An output depends only on the inputs that define it."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import needs_vulkan
from tests.support.networks import Cases


def assert_local(cases, target="host", **options):
    """The reference shows which outputs one odd input reaches. The others keep their bits."""
    session = lf.Session(lf.compile(cases.network, target, **options))
    cases.check(plain := session.run(cases.inputs))

    def with_one(number):
        arrays = [x.copy() for x in cases.inputs]
        for x in arrays:
            x[tuple(n // 2 for n in x.shape)] = number
        return arrays

    reached = list(map(np.isnan, lf.evaluate(cases.network, with_one(np.nan))))
    assert all(each.any() and not each.all() for each in reached)
    for number in 1e6, np.inf, np.nan:
        found = session.run(with_one(number))
        for before, after, inside in zip(plain, found, reached, strict=True):
            np.testing.assert_array_equal(after[~inside], before[~inside])


def wide_convolution():
    cases = Cases(0)
    x, weights = cases.input((1, 26, 26, 32)), cases.weights((32, 3, 3, 32), 0)
    cases.output(cases.network.convolution2d(x, weights))
    return cases


def test_winograds_tiles():
    assert_local(wide_convolution())


@pytest.mark.parametrize("dynamic_range", [False, True])
def test_groups_that_do_not_fill_vectors(dynamic_range):
    cases = Cases(0)
    for groups, size, taps in (4, 3, 3), (3, 24, 1), (2, 70, 2):
        weights = cases.weights((groups * size, taps, taps, 2), 0, dynamic_range)
        x, bias = cases.input((1, 5, 6, groups * 2)), cases.bias(groups * size)
        cases.output(cases.network.convolution2d(x, weights, bias, groups=groups))
    assert_local(cases)


@pytest.mark.parametrize("way", ["kernels", "portable", "vulkan"])
def test_transposed_convolutions(way):
    cases = Cases(0)
    for taps, stride, cut in ((3, 3), (2, 2), 1), ((5, 4), (3, 2), 3), ((1, 2), (2, 3), 0):
        weights = cases.weights((5, *taps, 3), 0, dynamic_range=cut == 3)
        x, bias, padding = cases.input((1, 5, 6, 3)), cases.bias(5), [(cut, 0)] * 2
        cases.output(cases.network.transpose_convolution2d(x, weights, bias, stride, padding))
    if way == "vulkan":
        needs_vulkan()
    assert_local(cases, "vulkan" if way == "vulkan" else "host", kernels=way == "kernels")


def test_only_fast_math_gives_that_up():
    with pytest.raises(AssertionError, match="not equal"):
        assert_local(wide_convolution(), fast_math=True)
