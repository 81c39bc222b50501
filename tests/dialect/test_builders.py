"""What type checkers, editors and `help` know of the builder methods."""

import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import layerfold as lf
from docs import generate
from layerfold.dialect import OPS, Op, Operand
from layerfold.dialect.builders import Builders
from tests.support.machine import ROOT

# A line that must be refused ends in the code of mypy's error.
PROGRAM = """
from typing import assert_type

import numpy as np

import layerfold as lf
from layerfold.dialect import Layout, Op, Operand, Value


class Scale(Op, name="scale"):
    input: Operand


network = lf.Network()
x = network.input("x", lf.TensorType((1, "n", 4, 4)))
w = network.constant(np.ones((2, 1, 1, 4), "float32"), name="w")
assert_type(network.convolution2d(x, w, None, stride=[2, 2], layout=Layout.NHWC), Value)
assert_type(network.reshape(x, ("n", np.int64(16)), dtype="float32"), Value)
assert_type(network.top_k(x, 2), tuple[Value, Value])
assert_type(network.build(Scale, x).result, Value)
assert_type(-x[0, None, ..., ::2, [1, 2]] @ np.ones(2), Value)
network.convolutoin2d(x, w)  # attr-defined
network.convolution2d(x, w, strides=(2, 2))  # call-arg
network.convolution2d(x)  # call-arg
network.convolution2d(x, np.ones(2))  # arg-type
network.softmax(x, axis=0.5)  # arg-type
network.softmax(x, quantization=0.5)  # arg-type
network.output("y", network.top_k(x, 2))  # arg-type
"""


@pytest.fixture(scope="module")
def complaints(tmp_path_factory):
    """Those of one run of mypy, which shares the cache of `make lint`."""
    folder = tmp_path_factory.mktemp("typed")
    (folder / "program.py").write_text(PROGRAM)
    for page in (ROOT / "docs").glob("*.md"):
        samples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        (folder / f"page_{page.stem}.py").write_text("\n".join(samples))
    examples = [path for path in (ROOT / "examples").glob("*.py") if "network." in path.read_text()]
    command = [sys.executable, "-m", "mypy", folder, *examples]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    return re.findall(r"(?m)(\w+)\.py:(\d+): error: (.*)  \[(.*)\]$", printed)


def test_mypy_refuses_each_slip_and_nothing_else(complaints):
    lines = enumerate(PROGRAM.splitlines(), 1)
    wanted = [(number, line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert [(int(n), code) for file, n, _, code in complaints if file == "program"] == wanted


def test_mypy_accepts_how_the_manual_and_the_examples_build(complaints):
    about_builders = [x for x in complaints if re.search(r'"(Builders|Network|Value)"', x[2])]
    assert {file for file, *_ in about_builders} == {"program"}, about_builders


def test_the_stub_is_current():
    assert generate.STUB.read_text() == generate.stub(), "an op has changed: run `make docs`"


def test_help_and_completion_know_each_builder():
    network = lf.Network()
    assert set(OPS) <= set(dir(network))
    assert str(inspect.signature(network.top_k)).endswith("-> tuple[Value, Value]")
    text = pydoc.render_doc(lf.Network, renderer=pydoc.plaintext)
    assert "bias: Value | None = None" in text
    assert OPS["transpose"].__doc__ in text


def test_a_new_op_has_a_typed_builder_and_hides_no_method():
    class Halves(Op, name="verify"):
        input: Operand
        axes: tuple[int, ...] = ()

        def infer(self) -> tuple[lf.TensorType, lf.TensorType]:
            return self.input.type, self.input.type

    del OPS["verify"]
    signature = str(inspect.signature(Builders.verify))
    del Builders.verify
    assert "input: Value, axes: Iterable[SupportsIndex] = ()" in signature
    assert signature.endswith("-> tuple[Value, Value]")
    assert lf.Network().verify() is None
