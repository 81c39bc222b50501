import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import Cases


@pytest.mark.sampled(2)
def test_detection_post_process(few_cases):
    cases = few_cases
    for regular in False, False, True, True:
        count, classes = cases.pick(1, 9, 40), cases.integer(1, 4)
        boxes = cases.input((1, count, cases.pick(4, 6)))
        scores = cases.input((1, count, classes + cases.pick(0, 1)))
        anchors = cases.network.constant(cases.random.uniform(0.3, 1, (count, 4)).astype("f"))
        fields = cases.integer(1, 8), cases.pick(-9, 0, 0.5), cases.pick(0, 0.3, 1), (10, 9, 5, 4)
        limits = cases.integer(1, 3), cases.integer(1, 9)
        cases.output(
            cases.network.detection_post_process(
                boxes, scores, anchors, classes, *fields, regular, *limits
            )
        )
    cases.check()


def crowd(cases, rows, classes):
    """Boxes that overlap, some with no area; scores that tie, or are NaN; and runs of images."""
    boxes = np.sort(cases.random.integers(0, 6, (rows, classes, 2, 2)), 2)
    scores = cases.random.choice([np.nan, -1, *np.arange(9) / 7], (rows, classes))
    images = np.int32(np.cumsum(cases.random.random(rows) < 0.2) % 2)
    return [np.float32(boxes).reshape(rows, classes, 4), np.float32(scores), images]


def test_soft_suppression(seed):
    cases = Cases(seed)
    for decay, rows in zip(["hard", "linear", "gaussian"] * 2, [1, 9, 30, 30, 1, 9], strict=True):
        operands = map(cases.feed, crowd(cases, rows, cases.pick(1, 3)))
        fields = cases.pick(-1, -1, 0, 4), cases.pick(0, 0.25), 0.4, cases.pick(0, 0.3)
        cases.output(cases.network.soft_suppression(*operands, decay, *fields))
    cases.check()


def test_soft_suppression_of_any_number_of_boxes():
    cases = Cases(0)
    network, types = cases.network, [(("n", "c", 4),), (("n", "c"),), (("n",), "int32")]
    operands = [network.input(f"x{i}", lf.TensorType(*each)) for i, each in enumerate(types)]
    cases.output(network.soft_suppression(*operands, "linear", 5, 0.25))
    session = lf.Session(lf.compile(network))
    for sizes in (0, 2), (1, 1), (25, 3), (4, 0):
        cases.inputs = crowd(cases, *sizes)
        cases.check(session.run(cases.inputs))


@pytest.mark.parametrize(
    ("decay", "limit", "places", "scores"),
    [
        ("hard", -1, [0, 4, 3, 6], [0.9, 0.5, 0.7, 0.3]),
        ("linear", -1, [0, 4, 2, 3, 1, 6], [0.9, 0.5, 0.4, 0.7, 0.3, 0.3]),
        ("gaussian", 3, [0, 2, 3, 6], [0.9, 0.8 * np.exp(-0.25), 0.7, 0.3]),
    ],
)
def test_soft_suppression_by_hand(decay, limit, places, scores):
    """The first two rows overlap by a half, and the last is of another image."""
    cases, rows = Cases(0), np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [0, 0, 2, 2]])
    given = np.float32([[0.9, 0.6], [0.8, 0.7], [0.5, np.nan], [0.3, np.nan]])
    operands = map(cases.feed, (np.stack([rows] * 2, 1), given, np.int32([0, 0, 0, 1])))
    cases.output(cases.network.soft_suppression(*operands, decay, limit, 0.5, 1.0))
    found, spare = lf.evaluate(cases.network, cases.inputs), 8 - len(places)
    assert found[0].tolist() == places + [8] * spare
    assert found[1].tolist() == pytest.approx(scores + [0] * spare)
