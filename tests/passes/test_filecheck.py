"""Each case in tests/filecheck/ has its IR checked, and its numbers compared before and after."""

import re
import subprocess
from pathlib import Path

import pytest

import layerfold as lf
from tests.support.machine import installed
from tests.support.networks import assert_same_values


def cases():
    for path in sorted((Path(__file__).parents[1] / "filecheck").glob("*.mlir")):
        text = path.read_text()
        passes = re.match(r"// RUN: (.*)", text)[1].split(",")
        for index, case in enumerate(text.split("// -----")):
            yield pytest.param(passes, case, id=f"{path.stem}-{index}")


@pytest.mark.parametrize(("passes", "case"), list(cases()))
def test_case(passes, case, tmp_path):
    before = lf.Network.parse(case)
    after = lf.optimize(before, passes)
    (checks := tmp_path / "case.mlir").write_text(case)
    command = [installed("filecheck"), checks]
    done = subprocess.run(command, input=str(after), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + str(after)
    assert_same_values(before, after)
