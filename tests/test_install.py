"""Clean environments outside the checkout. `LAYERFOLD_PYTHON` names another Python for them."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

import layerfold as lf
from tests.support.machine import ROOT, corpus

pytestmark = pytest.mark.conformance

MODEL, PHOTO, LABELS = "mobilenet_v2_1.0_224_int8.tflite", "grace_hopper.bmp", "imagenet_labels.txt"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT], check=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture
def shell(tmp_path):
    """Runs a line in a new environment, in a folder that has the README's files."""
    python = os.environ.get("LAYERFOLD_PYTHON", sys.executable)
    subprocess.run([python, "-m", "venv", tmp_path / "env"], check=True)
    for name, folder in (MODEL, "tflite"), (PHOTO, "inputs"), (LABELS, "inputs"):
        (tmp_path / name).symlink_to(corpus(folder) / name)
    environment = os.environ | {"PATH": f"{tmp_path}/env/bin:{os.defpath}", "PYTHONPATH": ""}

    def run(line, code=0):
        done = subprocess.run(
            shlex.split(line), cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


def test_the_wheel_ships_its_types(wheel):
    assert "layerfold/py.typed" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_commands(source, wheel, shell):
    shell(f"pip install {wheel if source == 'wheel' else 'git+' + ROOT.as_uri()}")
    said = [
        shell(line)
        for line in re.findall(r"(?m)^    (layerfold .*)", (ROOT / "README.md").read_text())
    ]
    assert said[0].startswith("military uniform")
    assert said[1].startswith("wrote")


def test_a_board_without_the_compiler(wheel, shell, tmp_path):
    runtime, layerfold, tools = re.findall(
        r"(?m)^    (pip .*)", (ROOT / "docs/deployment.md").read_text()
    )
    lf.compile(tmp_path / MODEL, profile=True).save(tmp_path / "m.lfm")
    shell(runtime)
    shell(layerfold.replace(" .", f" {wheel}"))
    script = "import layerfold as lf, numpy as n; x = n.zeros((1, 224, 224, 3), 'B'); "
    assert (
        shell(f"python -c \"{script}print(lf.Session('m.lfm').run([x])[0].shape)\"")
        == "(1, 1001)\n"
    )
    shell(tools)
    assert shell(f"layerfold run m.lfm -i {PHOTO} --labels {LABELS} -o y.npz").startswith(
        "military"
    )
    assert "agrees" in shell(f"layerfold check m.lfm -i {PHOTO} --against y.npz")
    assert "depthwise" in shell("layerfold bench m.lfm --profile --seconds 0")
    assert "cortex-a76" in shell("layerfold targets")
    assert "part 0, on host" in shell("layerfold inspect m.lfm")
    for line in f"run {MODEL}", "check m.lfm", "demo":
        assert "error: that needs" in shell(f"layerfold {line}", code=1)


# Between them, these use every dependency. Linters are left out, having higher floors of their own.
AT_THE_FLOORS = (
    "tests/importers/onnx",
    "tests/importers/tflite/test_custom.py",
    "tests/importers/tflite/test_graph.py",
    "tests/importers/tflite/test_schema.py",
    "tests/importers/tflite/test_weights.py",
    "tests/dialect/test_drawing.py",
    "tests/dialect/test_types.py",
    "tests/reference",
    "tests/runtime/test_model.py",
    "tests/compiler/test_cache.py",
    "tests/test_compatibility.py",
    "tests/tools/test_commands.py",
    "tests/tools/test_run.py",
)
LINTERS = "import-linter", "mypy", "ruff"


def lowest(requirement):
    floors = [each.version for each in requirement.specifier if each.operator in (">=", "==", "~=")]
    assert len(floors) == 1, f"{requirement} needs a floor"
    return f"{requirement.name}=={floors[0].removesuffix('.*')}"


def test_the_lowest_versions_that_are_allowed(wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = [lowest(Requirement(each)) for each in project["dependencies"]]
    tools = [x for x in project["optional-dependencies"]["dev"] if not x.startswith(LINTERS)]
    python = os.environ.get("LAYERFOLD_PYTHON", sys.executable)
    subprocess.run([python, "-m", "venv", tmp_path], check=True)
    for command in (
        ["pip", "install", "--quiet", "--only-binary=:all:", wheel, *floors, *tools],
        ["pytest", "-q", "-p", "no:cacheprovider", *AT_THE_FLOORS],
    ):
        subprocess.run([tmp_path / "bin/python", "-m", *command], cwd=ROOT, check=True)
