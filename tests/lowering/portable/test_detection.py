import pytest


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
