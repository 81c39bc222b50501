import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import layerfold as lf
from tests.support.networks import small_classifier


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
    assert (script.parent / "output").stat().st_size > 1000
