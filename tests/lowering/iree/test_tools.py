import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import layerfold as lf
from layerfold.compiler.build import Build
from layerfold.compiler.options import CompileOptions
from layerfold.compiler.sources import as_source
from layerfold.lowering.cpu.backend import CpuBackend
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.expressions import intrinsic
from tests.support.networks import Cases, small_classifier


@pytest.fixture(autouse=True)
def _private_reproducers(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.mark.parametrize(
    ("limit", "value", "error"),
    [
        ("LAYERFOLD_COMPILE_SECONDS", "0", lf.CompileError),
        ("LAYERFOLD_COMPILE_MEGABYTES", "20", lf.CompileError),
        ("LAYERFOLD_COMPILE_SECONDS", "soon", lf.InputError),
    ],
)
def test_the_compiler_is_held_to_its_limits(limit, value, error, monkeypatch):
    monkeypatch.setenv(limit, value)
    with pytest.raises(error, match=limit):
        lf.compile(small_classifier().network, cache=False)


def test_a_failure_names_the_layers_and_leaves_a_script_that_repeats_it(monkeypatch):
    network = lf.Network()
    x = network.input("x", lf.TensorType((2, 3)))
    network.output("y", network.softmax(x, name="odd \x1b one"))
    monkeypatch.setenv("LAYERFOLD_COMPILE_SECONDS", "0")
    with pytest.raises(lf.CompileError, match=r'layers "odd \S+ one"') as caught:
        lf.compile(network, cache=False)
    assert "\x1b" not in str(caught.value)
    script = Path(re.search(r"sh (\S+)$", str(caught.value))[1])
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", script], check=True, env={"PATH": path}, timeout=120)
    assert (script.parent / "output").stat().st_size > 500


def test_a_kernel_that_fails_names_only_its_own_layer():
    class Broken(InstructionSet):
        def dot(self, sums, activations, weights):
            return intrinsic("llvm.no.such.thing", [sums], sums.dtype, len(sums))

    cases, options = Cases(0, "int8"), CompileOptions(cache=False)
    network, rescaled = cases.network, {"quantization": cases.quantization()}
    x = network.softmax(cases.input((2, 16)), name="fine", **rescaled)
    cases.output(network.fully_connected(x, cases.weights((8, 16), 0), name="odd", **rescaled))
    backend = CpuBackend(lf.targets.host(), options, isa=Broken())
    with pytest.raises(lf.CompileError, match=r'no\.such\.thing.*\(layers "odd"\)'):
        Build(as_source(network, options.importing), options, backends=[backend]).model()
