import numpy as np

import layerfold as lf
from tests.support.networks import Cases


def test_rfft2d(seed):
    cases = Cases(seed)
    for size in (1, 1), (3, 8), (1, 67), (70, 5), (2, 400), (1, 8192):
        shape = [max(side + cases.integer(-2, 2), 1) for side in size]
        cases.output(
            cases.network.rfft2d(cases.input((*cases.shape(cases.integer(0, 2), 2), *shape)), size)
        )
    for ours, theirs in zip(
        cases.compiled(), lf.evaluate(cases.network, cases.inputs), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-6 * np.abs(theirs).max())
