import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import layerfold as lf
from tests.support.machine import installed, run_module
from tests.support.networks import small_classifier


@pytest.fixture
def cases(layerfold):
    cases = small_classifier(dtype="uint8")
    cases.network.save("net.mlir")
    return cases


def test_compile_then_bench(layerfold, cases):
    layerfold("compile", "net.mlir", "-o", "net.lfm")
    cases.check(lf.Session("net.lfm").run(cases.inputs))
    timing = json.loads(layerfold("bench", "net.lfm", "--seconds", 0, "--json").out)
    assert timing["calls"] == 5
    assert 0 < timing["fastest_ms"] <= timing["median_ms"] <= timing["slowest_ms"]


def test_a_bare_module_runs_under_irees_own_tool(layerfold, cases, tmp_path):
    layerfold("compile", "net.mlir", "-o", "net.vmfb")
    cases.check(run_module([installed("iree-run-module")], "net.vmfb", cases.inputs, 1, tmp_path))


@pytest.mark.parametrize(
    ("stage", "sign"),
    [
        ("nn", "nn.mean"),
        ("optimized", "nn.mean"),
        ("lowered", "stream.executable"),
        ("asm", "sdot"),
    ],
)
def test_emit_prints_or_writes_text(layerfold, cases, stage, sign):
    command = "compile", "net.mlir", "--emit", stage, "--target", "cortex-a76"
    printed = layerfold(*command).out
    layerfold(*command, "-o", "out.txt")
    assert sign in printed
    assert Path("out.txt").read_text() == printed


@pytest.mark.parametrize(
    "flags", ["", "-o net.txt", "--emit nn -o net.lfm", "--emit nn -o net.onnx", "--emit llvm"]
)
def test_compile_misuse(layerfold, cases, flags):
    assert "Usage" in layerfold("compile", "net.mlir", *flags.split(), code=2).err


def test_opt_prints_what_can_be_read_back(layerfold):
    network = lf.Network()
    x = network.transpose(network.input("x", lf.TensorType((1, 3))), (1, 0))
    network.output("y", network.reshape(x, (1, 3)))
    network.save("net.mlir")
    assert lf.Network.parse(layerfold("opt", "net.mlir").out).ops == []
    layerfold("opt", "net.mlir", "-p", "fold-transposes", "-o", "out.mlirbc")
    assert [op.mnemonic for op in lf.load("out.mlirbc").ops] == ["reshape", "reshape"]
    assert 'unknown pass "x"' in layerfold("opt", "net.mlir", "-p", "x", code=1).err


def test_what_a_plugin_prints_is_a_remark_and_so_is_one_that_defines_nothing(layerfold, cases):
    Path("empty.py").write_text("print('loaded')")
    done = layerfold("opt", "net.mlir", "--plugin", "empty.py")
    assert lf.Network.parse(done.out).ops
    assert done.err.startswith("loaded\nnote: empty.py defines no rule")


def test_targets_add_up_and_an_unused_device_is_remarked_on(layerfold, cases):
    flags = "--target", "cortex-a53", "--target", "cortex-a76"
    assert (
        "for cortex-a53,cortex-a76" in layerfold("compile", "net.mlir", "-o", "a.lfm", *flags).out
    )
    assert "--device is not used" in layerfold("run", "net.mlir", "--device", 0).err


def test_the_version(layerfold):
    assert layerfold("--version").out.startswith(f"layerfold {lf.__version__}, with IREE 3.")
    assert "Example" in layerfold("run", "-h").out


def test_demo(layerfold):
    text = layerfold("demo").out
    for claim in "weights are random", "25 transposes folded to 1", "scores are equal", "ms a call":
        assert claim in text


def test_help_does_not_import_the_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "layerfold", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout
    assert "iree.compiler" not in done.stderr


def test_a_terminal_that_cannot_show_a_name_gets_it_spelled_out(tmp_path):
    network = lf.Network()
    network.output("zé", network.input("x", lf.TensorType((1,))))
    network.save(path := tmp_path / "net.mlir")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output([installed("layerfold"), "run", path], env=environment)
    assert printed.startswith(rb"z\xe9: float32[1]")
