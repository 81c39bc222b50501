"""The manual's samples run, and its tables match the code."""

import re

import layerfold as lf
from layerfold.dialect import OPS
from layerfold.importers.tflite import CONVERTERS
from layerfold.passes import PASSES
from tests.support.machine import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def samples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_python_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(samples("python.md", "python")), {"__name__": "samples"})
    assert (tmp_path / "dense.lfm").exists()


def test_the_mlir_sample_parses():
    (text,) = samples("dialect.md", "mlir")
    assert lf.Network.parse(text).ops[0].name == "flip"


def test_the_tables_list_every_op_field_operator_and_pass():
    rows = dict(re.findall(r"^\| `(\w+)` (.*)", page("dialect.md"), re.MULTILINE))
    documented = {name: re.findall(r"`([a-z_]+)`", row) for name, row in rows.items()}
    assert documented == {name: [field.name for field in op.fields] for name, op in OPS.items()}
    assert set(re.findall(r"`([A-Z][A-Z0-9_]+)`", "".join(rows.values()))) == set(CONVERTERS)
    assert all(f"| `{name}` |" in page("python.md") for name in PASSES)
