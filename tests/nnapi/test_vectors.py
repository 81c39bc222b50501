"""Android's conformance vectors, at their own tolerances."""

import gzip
import json
import random
from functools import cache

import numpy as np
import pytest

from layerfold import nnapi
from tests.support.machine import corpus, needs_vulkan

SWEEP = pytest.mark.conformance


@cache
def lines():
    with gzip.open(corpus("nnapi/cases.jsonl.gz")) as file:
        return file.readlines()


def check(case, driver):
    """Whether the driver took it."""

    def array(index, values, shape=None):
        operand = case["operands"][index]
        dtype = nnapi.OperandType[operand["type"]].dtype
        return np.array(values).astype(dtype).reshape(shape or operand["dimensions"])

    def execute():
        model = nnapi.Model.from_dict(case)
        if not all(driver.get_supported_operations(model)):
            return None
        given = zip(case["input_indexes"], case["inputs"], strict=True)
        return driver.prepare_model(model).execute([array(*x) if x[1] else None for x in given])

    try:
        outputs = execute()
    except nnapi.DriverError:
        if case["expect_failure"]:
            return True
        raise
    if outputs is None:
        return False
    assert not case["expect_failure"], case["name"]
    is_half = case["relaxed"] or "TENSOR_FLOAT16" in json.dumps(
        [case["operands"], case["referenced"]]
    )
    wanted = zip(case["output_indexes"], case["expected"], case["expected_dimensions"], strict=True)
    for place, (ours, each) in enumerate(zip(outputs, wanted, strict=True)):
        if place not in case["ignored_outputs"]:
            theirs = array(*each)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            real = (5 * 2**-10,) * 2 if is_half else (5 * 2**-23, 1e-5)
            steps = 0, int(ours.dtype.name not in ("bool", "int32"))
            wide, limits = (
                (ours.astype(float), theirs.astype(float)),
                real if ours.dtype.kind == "f" else steps,
            )
            np.testing.assert_allclose(*wide, *limits, err_msg=case["name"])
    return True


@pytest.mark.parametrize(
    ("backend", "count", "share"),
    [
        ("reference", 250, 0.98),
        ("host", 15, 0.9),
        pytest.param("reference", 5086, 5068 / 5086, marks=SWEEP),
        pytest.param("host", 500, 0.98, marks=SWEEP),
        pytest.param("vulkan", 200, 0.6, marks=SWEEP),
    ],
)
def test_a_seeded_sample(backend, count, share):
    if backend == "vulkan":
        needs_vulkan()
    driver, sample = nnapi.Driver([backend]), random.Random(0).sample(lines(), count)
    assert sum(check(json.loads(line), driver) for line in sample) / count >= share
