"""Looking at each stage of a compilation, and stepping in."""

import re

import numpy as np
import pytest

import layerfold as lf
from layerfold.compiler.api import Stage
from tests.support.networks import small_classifier


@pytest.fixture
def network():
    network = lf.Network()
    x = network.input("x", lf.TensorType((2,)))
    total = network.state("total", x.type) + x
    network.update("total", total)
    network.output("sum", total)
    return network


def test_edited_lowered_text_runs_with_its_names_and_state(network, tmp_path):
    text = lf.emit(network, "lowered")
    (path := tmp_path / "edited.mlir").write_text(text.replace("arith.addf", "arith.subf"))
    lf.compile(path).save(tmp_path / "edited.lfm")
    for model in tmp_path / "edited.lfm", lf.compile(tmp_path / "edited.lfm"):
        session = lf.Session(model)
        assert [session.run({"x": np.float32([1, 2])})[0][1] for _ in "ab"] == [-2, -4]
        assert session.outputs[0].name == "sum"


def test_lowered_kernels_keep_their_quantization_and_their_target(tmp_path):
    cases, path = small_classifier(), tmp_path / "lowered.mlir"
    path.write_text(lf.emit(cases.network, "lowered"), newline="\r\n", encoding="utf-8-sig")
    session = lf.Session(lf.compile(path))
    cases.check(session.run(cases.inputs))
    assert session.inputs[0].scale == cases.network.inputs["x1"].type.scale
    path.write_text(lf.emit(cases.network, "lowered", "cortex-a76"))
    with pytest.raises(lf.TargetError, match="compile it for cortex-a76"):
        lf.compile(path, "cortex-a53")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("arith.addf", "arith.addi", r"line \d+: 'arith.addi' op"),
        ("@main", "@other", "function main must keep"),
        ("[2]", "[3]", "must keep the type"),
        ("layerfold.signature", "other", "expected one func.func"),
    ],
)
def test_a_bad_edit_is_named(network, tmp_path, old, new, message):
    (path := tmp_path / "edited.mlir").write_text(lf.emit(network, "lowered").replace(old, new))
    with pytest.raises(lf.LayerfoldError, match=f"edited.mlir: .*({message})"):
        lf.compile(path)


def test_a_dump_has_every_stage_and_emit_shows_any(network, tmp_path):
    lf.compile(network, dump=tmp_path / "dump")
    dumped = {re.sub(r"iree-\d+-", "", path.stem) for path in (tmp_path / "dump").iterdir()}
    assert dumped >= set(Stage) - {"asm", "linalg"}
    assert "flow.dispatch" in lf.emit(network, "flow")
    assert "vm.module" in lf.emit(network, "vm")


def test_flags_reach_iree_and_take_the_place_of_ours(network, tmp_path):
    flags = [f"--iree-hal-dump-executable-sources-to={tmp_path}", "--iree-opt-const-eval=true"]
    lf.compile(network, iree_flags=flags)
    assert list(tmp_path.glob("*.mlir"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--iree-nothing", "iree-nothing"),
        ("model.mlir", "an IREE flag is"),
        ("--compile-to=flow", "no module comes out"),
        ("--iree-llvmcpu-target-cpu=znver4", "would change the target"),
    ],
)
def test_a_flag_that_cannot_work_is_named(network, flag, message):
    with pytest.raises(lf.LayerfoldError, match=message):
        lf.compile(network, iree_flags=[flag])


def test_a_dump_never_overwrites_the_model(network, tmp_path):
    network.save(path := tmp_path / "optimized.mlir")
    saved = path.read_bytes()
    with pytest.raises(lf.FileError, match="would overwrite the model"):
        lf.compile(path, dump=tmp_path)
    assert path.read_bytes() == saved
