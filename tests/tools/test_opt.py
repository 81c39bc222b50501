import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import ROOT, installed

RULE = ROOT / "examples/rule.py"


@pytest.fixture(autouse=True)
def network(layerfold):
    network = lf.Network()
    x = network.transpose(network.input("x", lf.TensorType((2, 3))), (1, 0))
    network.output("y", network.transpose(network.multiplication(x, x, name="xx"), (1, 0)))
    network.save("net.mlir")
    return network


def test_it_is_a_filter(network):
    command, text = [installed("layerfold"), "opt", "--split-input-file"], str(network)
    printed = subprocess.check_output(command, input=f"{text}// -----\n{text}", text=True)
    assert [len(lf.Network.parse(part).ops) for part in printed.split("// -----")] == [1, 1]
    assert subprocess.check_output(command[:2], input=network.bytecode()).count(b"nn.mul") == 1
    done = subprocess.run(
        command, input=f"{text}// -----\nnonsense", capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert f"stdin: not valid MLIR: line {len(text.splitlines()) + 2}" in done.stderr


def test_reports_go_to_stderr(layerfold):
    flags = "--print-after-all", "--timing", "--statistics", "--check"
    done = layerfold("opt", "net.mlir", "--plugin", RULE, "-p", "product-as-square,cse", *flags)
    assert len(lf.Network.parse(done.out).ops) == 3
    assert "IR after product_as_square //----- //\nmodule" in done.err
    assert "IR after cse (no change)" in done.err
    assert "total\n    fired  rule\n        1  product_as_square" in done.err


def test_json(layerfold):
    facts = json.loads(layerfold("opt", "net.mlir", "--plugin", RULE, "--timing", "--json").out)
    assert (facts["layers_before"], facts["layers"]) == (3, 1)
    assert facts["fired"]["product_as_square"] == 1
    assert facts["timing"]["propagate-layout"]["runs"] >= 1


def test_the_check_names_a_broken_rule_and_writes_nothing(layerfold):
    Path("broken.py").write_text(RULE.read_text().replace('"square"', '"abs"'))
    done = layerfold("opt", "net.mlir", "--plugin", "broken.py", "--check", "-o", "a.mlir", code=1)
    assert done.err.startswith('error: rule product_as_square on layer "xx"')
    assert not Path("a.mlir").exists()


def test_lists_irdl_and_pictures(layerfold):
    listed = layerfold("opt", "--list-passes", "--plugin", RULE).out
    assert all(name in listed for name in ("propagate-layout", "compose-pads", "x * x -> square"))
    assert "irdl.operation @transpose" in layerfold("opt", "--irdl").out
    layerfold("opt", "net.mlir", "-o", "net.dot")
    assert "nn.multiplication" in Path("net.dot").read_text()


@pytest.mark.parametrize(
    "command", ["run", "bench --seconds 0", "compile -o a.lfm", "compile -o a.vmfb"]
)
def test_every_command_that_compiles_takes_the_workbenchs_options(layerfold, command):
    flag = "--iree-flag=--iree-hal-dump-executable-sources-to=sources"
    options = "--plugin", RULE, "-p", "product-as-square", flag, "--dump", "stages"
    layerfold(*command.split(), "net.mlir", *options)
    assert [op.mnemonic for op in lf.load("stages/optimized.mlir")][1] == "activation"
    assert list(Path("sources").iterdir())


def test_lowered_text_is_edited_and_run(layerfold):
    text = layerfold("compile", "net.mlir", "--emit", "lowered").out
    Path("edited.mlir").write_text(text.replace("arith.mulf", "arith.addf"))
    np.save("x.npy", np.full((2, 3), 3, np.float32))
    layerfold("run", "edited.mlir", "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz")["y"].tolist() == [[6] * 3] * 2
    assert "already lowered" in layerfold("opt", "edited.mlir", code=1).err


def test_it_writes_onnx(layerfold):
    layerfold("opt", "net.mlir", "-o", "net.onnx")
    assert [op.name for op in lf.load("net.onnx").ops] == ["xx"]
