"""Each case in tests/filecheck/ has its IR checked, and its numbers compared before and after.

A file's `RUN:` line names its passes. A case's `FIRES:` and `SPARED BY:` lines name the rules that
must fire on it, and those that must not.
"""

import re
import subprocess
from pathlib import Path

import pytest

import layerfold as lf
from layerfold.passes.pipelines import RULES, dashed
from tests.support.machine import installed
from tests.support.networks import assert_same_values

FILES = sorted((Path(__file__).parents[1] / "filecheck").glob("*.mlir"))


def listed(directive, text):
    lines = re.findall(rf"// {directive}: (.*)", text)
    return [dashed(name.strip()) for line in lines for name in line.split(",")]


def cases():
    for path in FILES:
        text = path.read_text()
        for index, case in enumerate(text.split("// -----")):
            yield pytest.param(listed("RUN", text), case, id=f"{path.stem}-{index}")


@pytest.mark.parametrize(("passes", "case"), list(cases()))
def test_case(passes, case, tmp_path):
    before, runs = lf.Network.parse(case), []
    after = lf.optimize(before, passes, check=True, after_pass=runs.append)
    (checks := tmp_path / "case.mlir").write_text(case)
    command = [installed("filecheck"), checks]
    done = subprocess.run(command, input=str(after), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + str(after)
    assert_same_values(before, after)
    fired = {dashed(name) for run in runs for name in run.fired}
    assert fired >= set(listed("FIRES", case))
    assert fired.isdisjoint(listed("SPARED BY", case))


def test_every_rule_has_a_case_where_it_fires_and_one_where_it_must_not():
    text = "".join(path.read_text() for path in FILES)
    assert set(listed("FIRES", text)) == set(RULES)
    assert set(listed("SPARED BY", text)) == set(RULES)
