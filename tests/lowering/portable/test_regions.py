import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import needs_vulkan
from tests.support.networks import Cases, evaluate

WILD = [[np.nan] * 4, [0, 0, np.inf, np.inf], [-1e30, 1, 1e30, 3], [-300, -200, 400, 500]]


def regions(seed):
    """Boxes within the image, across its edges, the wrong way round, and far too large."""
    cases = Cases(seed)
    network = cases.network

    def operands():
        x = cases.input((cases.pick(1, 3), *cases.shape(2, 12), cases.pick(1, 5, 32, 70)))
        corners = np.sort(cases.random.uniform(-3, 14, (9, 2, 2)), 1).reshape(9, 4)
        boxes = np.float32([*corners, corners[0, ::-1], *WILD])
        indices = cases.random.integers(0, x.shape[0], len(boxes), cases.pick("int32", "int64"))
        return x, cases.feed(boxes), cases.feed(indices), cases.shape(2, 3)

    for function in "average", "max":
        for samples in (0, 0), (cases.pick(0, 1, 2), 3):
            cases.output(network.roi_align(*operands(), samples, function, cases.pick(False, True)))
        cases.output(network.roi_pool(*operands()))
    # Cells of a whole number of pixels have that many samples, however a target divides.
    whole = np.float32([[0, 0, 7 * n, 3 * n] for n in range(1, 16)])
    operands = cases.input((1, 45, 105, 1)), cases.feed(whole), cases.feed(np.zeros(15, "int32"))
    cases.output(network.roi_align(*operands, (3, 7)))
    return cases


def test_on_the_host(seed):
    (cases := regions(seed)).check(cases.compiled(threads=2))


def test_on_a_gpu():
    needs_vulkan()
    (cases := regions(4)).check(cases.compiled("vulkan"))


def test_by_hand():
    image = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
    operands = image, np.float32([[0, 0, 2, 2], [0.5, 2.4, 4, 4]]), np.int32([0, 0])
    aligned = evaluate(lambda n, *x: n.roi_align(*x, (1, 2)), *operands)
    assert np.ravel(aligned).tolist() == pytest.approx([4.5, 5.5, 12.975, 14.44375])
    pooled = evaluate(lambda n, *x: n.roi_pool(*x, (1, 4)), *operands)
    assert np.ravel(pooled).tolist() == [8, 9, 10, 10, 13, 14, 15, 0]


def test_a_box_of_no_image_is_an_error():
    cases = Cases(0)
    operands = cases.input((2, 3, 3, 1)), cases.input((1, 4)), cases.feed(np.int64([2**32]))
    cases.output(cases.network.roi_align(*operands, (1, 1)))
    for run in cases.compiled, lambda: lf.evaluate(cases.network, cases.inputs):
        with pytest.raises(lf.LayerfoldError, match="it must be from 0 to 1"):
            run()
