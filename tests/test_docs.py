"""The manual's samples run, and its tables match the code."""

import re

import layerfold as lf
from docs import generate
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


def test_the_generated_pages_are_current():
    for name, text in generate.pages().items():
        assert generate.NOTICE in text
        assert page(name) == text, "run `make docs`"


def test_every_pass_is_listed():
    assert all(f"| `{name}` |" in page("python.md") for name in PASSES)
