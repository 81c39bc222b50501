"""Support, preparing, caching and dumps."""

import json
import subprocess
import time

import numpy as np
import pytest

import layerfold as lf
from layerfold import nnapi
from layerfold.nnapi import DriverError, Status
from tests.support.machine import ROOT, needs_vulkan
from tests.support.nnapi import TOKEN, X, adder, counter

SUMS = [[11, 18], [13, 24]]


def with_projection():
    model = adder()
    seeds = model.add_operand("TENSOR_FLOAT32", (1, 1), value=[1])
    hashed, negated = (model.add_operand("TENSOR_INT32", [1]) for _ in range(2))
    model.add_operation("LSH_PROJECTION", [seeds, 3, seeds, 2], [hashed])
    model.add_operation("NEG", [hashed], [negated])
    model.identify_inputs_and_outputs([0], [3, negated])
    return model


def test_each_refusal_has_a_reason_and_spares_the_other_operations():
    driver, model = nnapi.Driver(), with_projection()
    assert driver.get_refusals(model) == [None, "layerfold has no LSH_PROJECTION", None]
    with pytest.raises(DriverError, match="LSH_PROJECTION_1") as caught:
        driver.prepare_model(model)
    assert caught.value.status == Status.GENERAL_FAILURE
    for forced in [0], ["ADD"]:
        driver = nnapi.Driver(unsupported_operations=forced)
        assert driver.get_supported_operations(model) == [False, False, True]


def test_a_gpu_alone_declines_a_loop():
    needs_vulkan()
    assert nnapi.Driver(["vulkan"]).get_refusals(counter()) == ["vulkan: its turns depend on data"]
    driver = nnapi.Driver(["vulkan", "reference"])
    assert driver.device_type == "GPU"
    assert driver.prepare_model(counter()).execute([np.float32([3]), np.float32([2])]) == [4]


def test_what_it_says_of_itself():
    driver = nnapi.Driver(float16=True)
    assert (driver.name, driver.device_type, driver.feature_level) == ("layerfold", "CPU", 8)
    assert len(driver.capabilities.operations) == 105
    assert driver.capabilities.relaxed_float16
    with pytest.raises(DriverError, match='did you mean "host"') as caught:
        nnapi.Driver(["hosts"])
    assert caught.value.status == Status.DEVICE_UNAVAILABLE


def test_float16_needs_the_model_and_the_driver_to_allow_it(monkeypatch):
    asked, original = [], lf.compile
    monkeypatch.setattr(
        "layerfold.compiler.api.compile", lambda *a, float16: asked.append(float16) or original(*a)
    )
    for relaxed, allowed in (True, True), (True, False), (False, True):
        (model := adder()).relaxed = relaxed
        nnapi.Driver(float16=allowed).prepare_model(model)
    assert asked == [True, False, False]


def test_a_deadline_that_has_passed():
    with pytest.raises(DriverError, match="deadline") as caught:
        nnapi.Driver().prepare_model(adder(), deadline=time.monotonic() - 1)
    assert caught.value.status == Status.MISSED_DEADLINE_PERSISTENT


@pytest.fixture
def entry(tmp_path):
    nnapi.Driver().prepare_model(adder(), cache=tmp_path, token=TOKEN)
    return tmp_path / f"{TOKEN.hex()}.nnapi"


def test_a_cache_needs_no_compiler(entry, monkeypatch, tmp_path):
    monkeypatch.setenv("LAYERFOLD_CACHE", str(tmp_path / "empty"))
    monkeypatch.delattr(subprocess, "Popen")
    prepared = nnapi.Driver().prepare_model_from_cache(entry.parent, TOKEN)
    assert prepared.execute([X])[0].tolist() == SUMS


def test_a_cache_of_the_first_format():
    prepared = nnapi.Driver(["reference"]).prepare_model_from_cache(ROOT / "tests/fixtures", TOKEN)
    assert prepared.execute([X])[0].tolist() == SUMS


def test_a_cache_that_is_not_whole_or_not_ours_is_refused(entry):
    content, other = entry.read_bytes(), bytes(32)
    entry.with_stem(other.hex()).write_bytes(content)
    with pytest.raises(DriverError, match="another token"):
        nnapi.Driver().prepare_model_from_cache(entry.parent, other)
    with pytest.raises(DriverError, match="another target"):
        nnapi.Driver(["cortex-a76"]).prepare_model_from_cache(entry.parent, TOKEN)
    for place in 0, 20, 60, len(content) // 2, len(content) - 1:
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for damaged in content[: place + 1][:-1] or b"x", flipped:
            entry.write_bytes(damaged)
            with pytest.raises(DriverError, match="cut short or altered") as caught:
                nnapi.Driver().prepare_model_from_cache(entry.parent, TOKEN)
            assert caught.value.status == Status.GENERAL_FAILURE


def test_dumps(tmp_path):
    driver = nnapi.Driver(["reference"], dump=tmp_path)
    driver.prepare_model(counter())
    driver.prepare_model(adder()).execute([X])
    folder = tmp_path / "model1"
    assert np.load(folder / "execution0.npz")["output0"].tolist() == SUMS
    assert lf.evaluate(lf.load(folder / "network0.mlirbc"), [X])[0].tolist() == SUMS
    assert "ADD_0" in (folder / "network0.dot").read_text()
    assert len(json.loads((folder / "profile.json").read_text())["executions"]) == 1


def test_unknown_dimensions_are_compiled_once(monkeypatch):
    asked, original = [], lf.compile
    monkeypatch.setattr(
        "layerfold.compiler.api.compile", lambda *a, **k: asked.append(a) or original(*a, **k)
    )
    prepared = nnapi.Driver().prepare_model(adder(dimensions=(0, 0)))
    for rows in 2, 1, 5:
        x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2) - 15
        np.testing.assert_array_equal(prepared.execute([x])[0], np.maximum(np.add(x, [10, 20]), 0))
    assert len(asked) == 1
    assert prepared.execute([np.float32([[1]])])[0].tolist() == [[11, 21]]
    with pytest.raises(DriverError):
        prepared.execute([np.ones((2, 3), np.float32)])
