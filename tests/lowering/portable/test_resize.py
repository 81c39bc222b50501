import pytest


@pytest.mark.parametrize(("method", "steps"), [("nearest", 0), ("bilinear", 1)])
@pytest.mark.sampled(8)
def test_resize(cases, method, steps):
    for flags in [(False, False), (True, False), (False, True)] * 3:
        x = cases.input((cases.pick(1, 2), *cases.shape(2, 9), cases.pick(1, 3, 16, 21)))
        size = [cases.pick(1, side, 2 * side, cases.integer(1, 30)) for side in x.shape[1:3]]
        cases.output(cases.network.resize(x, size, method, *flags))
    cases.check(steps=steps)
