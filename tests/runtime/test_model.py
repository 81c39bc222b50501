"""The .lfm file."""

import copy
import dataclasses
import json
import multiprocessing
import pickle
import zipfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import layerfold as lf
from layerfold import targets
from layerfold.runtime.model import Executable
from layerfold.support.memory import ALIGNMENT, address
from tests.support.machine import ROOT
from tests.support.networks import small_classifier


@pytest.fixture
def path(tmp_path):
    lf.compile(small_classifier().network).save(tmp_path / "model.lfm")
    return tmp_path / "model.lfm"


def edit_manifest(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_saved_model_runs_and_holds_its_source(path):
    cases = small_classifier()
    cases.check(lf.Session(path).run(cases.inputs))
    assert str(lf.load(path)) == str(cases.network)
    with zipfile.ZipFile(path) as archive:
        assert {each.compress_type for each in archive.infolist()} == {zipfile.ZIP_STORED}


def test_a_per_axis_signature_survives(tmp_path):
    network = lf.Network()
    type = lf.TensorType((2, 1), "int8", lf.Quantization([0.5, 2], [1, -1], axis=0))
    network.output("y", network.dequantize(network.input("x", type)))
    lf.compile(network).save(tmp_path / "model.lfm")
    (spec,) = lf.Session(tmp_path / "model.lfm").inputs
    assert (spec.scale, spec.zero_point, spec.axis) == ((0.5, 2), (1, -1), 0)


def test_truncation_or_a_flipped_bit_is_refused(path):
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content in b"", whole[:10], whole[:-30], flipped:
        path.write_bytes(content)
        with pytest.raises(lf.FileError, match=r"model\.lfm: .*(empty|damaged)"):
            lf.Session(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "newer layerfold"),
        ({"inputs": [{}]}, "damaged"),
        ({"parts": 1}, "damaged"),
        ({"parts": []}, "damaged"),
        ({"sinks": [-1]}, "damaged"),
        ({"sources": []}, "damaged"),
    ],
)
def test_a_foreign_manifest_is_refused(path, changes, message):
    edit_manifest(path, **changes)
    with pytest.raises(lf.FileError, match=rf"model\.lfm: .*{message}"):
        lf.Session(path)


def test_a_model_from_another_iree_is_refused_but_can_be_rebuilt(path):
    edit_manifest(path, iree="3.11.0")
    with pytest.raises(lf.FileError, match=r"IREE 3\.11\.0.*layerfold compile"):
        lf.Session(path)
    cases = small_classifier()
    cases.check(lf.Session(lf.compile(path)).run(cases.inputs))


def test_the_cpu_is_checked_before_any_code_is_loaded(path):
    model = lf.Model.load(path)
    (part,) = model.plan.parts
    part.module[:] = 0
    other = "x86-64" if model.target.architecture == "aarch64" else "cortex-a53"
    for target, message in (
        (dataclasses.replace(model.target, features=("warp",)), "this CPU lacks warp"),
        (targets.TARGETS[other], f"compiled for {other}: it is .* code"),
    ):
        plan = dataclasses.replace(model.plan, parts=(dataclasses.replace(part, target=target),))
        with pytest.raises(lf.TargetError, match=message):
            lf.Session(dataclasses.replace(model, plan=plan))
    with pytest.raises(lf.FileError, match="IREE cannot load"):
        lf.Session(model)


COPIERS = copy.deepcopy, *(lambda x, n=n: pickle.loads(pickle.dumps(x, n)) for n in (2, 4, 5))


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_keeps_its_alignment_and_runs(path, copier):
    cases = small_classifier()
    for model in lf.Model.load(path), Executable.load(path):
        (part,) = model.plan.parts
        parts = [copier(dataclasses.replace(part, imports=(part.module,))) for _ in range(8)]
        assert {address(x) % ALIGNMENT for p in parts for x in (p.module, *p.imports)} == {0}
        for each in [copier(model) for _ in range(8)]:
            cases.check(lf.Session(each).run(cases.inputs))
        assert copy.copy(part).module is part.module


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_keeps_its_fallback_and_its_carried_state(copier):
    model = lf.Model.load(ROOT / "tests/fixtures/version1_parts.lfm")
    for each in [copier(model) for _ in range(8)]:
        parts = *each.plan.parts, *each.fallback.parts
        assert {address(part.module) % ALIGNMENT for part in parts} == {0}
        np.testing.assert_array_equal(each.plan.carried[0].initial, [10, 20])


def test_a_model_runs_in_a_spawned_process(path):
    cases, model = small_classifier(), lf.Model.load(path)
    script = "[__import__('layerfold').Session(each).run(inputs) for each in models]"
    given = {"models": [copy.deepcopy(model) for _ in range(8)], "inputs": cases.inputs}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for results in pool.submit(eval, script, given).result():
            cases.check(results)
