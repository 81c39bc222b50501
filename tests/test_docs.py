"""The manual's samples run, and its tables match the code."""

import re

import pytest

import layerfold as lf
from docs import generate
from layerfold.passes.pipelines import PASSES, RULES
from tests.support.machine import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def samples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.parametrize(
    "name",
    [
        "armnn.md",
        "editing.md",
        "export.md",
        "nnapi.md",
        "onnx.md",
        "python.md",
        "shapes.md",
        "workbench.md",
    ],
)
def test_the_python_samples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(samples(name, "python")), defined := {"__name__": "samples"})
    assert defined.keys() & {"network", "model"}


def test_the_mlir_sample_parses():
    (text,) = samples("dialect.md", "mlir")
    assert lf.Network.parse(text).ops[0].name == "flip"


def test_the_generated_pages_are_current():
    for name, text in generate.pages().items():
        assert generate.NOTICE in text
        assert page(name) == text, "run `make docs`"


def test_each_of_arm_nns_33_rewrites_is_mapped_to_a_pass():
    table = page("optimizer.md").partition("## Coming from Arm NN")[2]
    rows = [row.split("|") for row in table.splitlines() if "`" in row]
    assert len({name.strip() for row in rows for name in row[1].split(",")}) == 33
    assert {name.strip(" `") for row in rows for name in row[2].split(",")} <= {*PASSES, *RULES}


def test_every_link_leads_somewhere():
    for path in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for name, heading in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", path.read_text()):
            target = path.parent / name if name else path
            assert target.exists(), (path, name)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if heading else []
            assert not heading or heading in [each.lower().replace(" ", "-") for each in titles]
