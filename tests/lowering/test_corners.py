"""What CPUs disagree on has one answer, which is written out here."""

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import needs_vulkan, run_on_arm
from tests.support.networks import Cases

NAN, INF, LOW, HIGH = np.nan, np.inf, -(2**31), 2**31 - 1


def corners():
    cases = Cases(0)
    n = cases.network
    wild = cases.feed(np.float32([NAN, INF, -INF, 3e9, -3e9, -1.7]))
    tied = cases.feed(np.float32([[1, -0.0, 0, 1], [-0.0, 0, -INF, -INF], [INF, NAN, -NAN, -INF]]))
    a, b = (cases.feed(np.int32(each)) for each in ([7, -7, 7, LOW, 0], [0, 2, -2, -1, 0]))
    row, places = cases.feed(np.float32([1, 2, 3])), cases.feed(np.int32([-1, 3, -4, LOW, HIGH, 0]))
    boxes = cases.feed(np.float32([[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]))
    scores = cases.feed(np.float32([[0.5, 0.5, 0.5, NAN], [0, 0.1, INF, 0.1]]))
    half = lf.Quantization(0.5, 3)
    answers = [
        (n.quantize(wild, quantization=half), [3, 127, -128, 127, -128, 0]),
        (n.quantize(wild, dtype="int16", quantization=half), [3, 32767, -32768, 32767, -32768, 0]),
        (n.cast(wild, dtype="int32"), [0, HIGH, LOW, HIGH, LOW, -1]),
        (n.cast(wild, dtype="int64"), [0, 2**63 - 1, -(2**63), 3 * 10**9, -3 * 10**9, -1]),
        (n.cast(wild, dtype="uint8"), [0, 255, 0, 255, 0, 0]),
        (n.cast(wild, dtype="bool"), [True] * 6),
        (n.cast(wild, dtype="float16"), [NAN, INF, -INF, INF, -INF, np.float16(-1.7)]),
        (n.activation(wild, "clamp", min=-1, max=6), [NAN, 6, -1, 6, -1, -1]),
        (n.comparison(wild, wild, "not_equal"), [True] + [False] * 5),
        (n.arg_min_max(tied, "max"), [0, 0, 1]),
        (n.arg_min_max(tied, "min"), [1, 2, 1]),
        (n.top_k(tied, 4)[1], [[0, 3, 1, 2], [0, 1, 2, 3], [1, 2, 0, 3]]),
        (n.non_max_suppression(boxes, scores, 3, 0.5), [[0, 2, 4], [2, 1, 3]]),
        (n.elementwise_binary(a, b, "div"), [0, -3, -3, LOW, 0]),
        (n.elementwise_binary(a, b, "floor_div"), [0, -4, -4, LOW, 0]),
        (n.elementwise_binary(a, b, "floor_mod"), [0, 1, -1, 0, 0]),
        (n.gather(row, places, bounds="lenient"), [3, 0, 0, 0, 0, 1]),
        (n.scatter_nd(n.reshape(places, (6, 1)), n.fill([6], 9), row, bounds="lenient"), [9, 2, 9]),
    ]
    cases.output(tuple(value for value, _ in answers))
    return cases, [answer for _, answer in answers]


@pytest.mark.parametrize("engine", ["reference", "host", "gpu", "cortex-a53", "cortex-a76"])
def test_every_engine_gives_these_answers(engine, tmp_path):
    cases, answers = corners()
    if engine.startswith("cortex"):
        results = run_on_arm(cases.network, cases.inputs, engine, tmp_path)
    elif engine == "reference":
        results = lf.evaluate(cases.network, cases.inputs)
    else:
        results = cases.compiled([needs_vulkan(), "host"] if engine == "gpu" else engine)
    for value, result, answer in zip(cases.network.outputs.values(), results, answers, strict=True):
        np.testing.assert_array_equal(
            result, np.array(answer, value.type.dtype), str(value), strict=True
        )
