import re
import subprocess
import sys

import pytest

import layerfold as lf
from tests.support.machine import ROOT

EXAMPLES = ROOT / "examples"
PRINTED = {
    "bare_module.py": r"each row: 0.0 9.0 0.0\n",
    "new_op.py": r"layers: softsign\ny: -0.75 -0.5 0.0 0.5 0.75 0.9\n",
    "two_lowerings.py": r"generated kernel: \d+ microseconds\nthree loops: \d+ microseconds\n",
}


def test_each_has_a_test():
    assert {path.name for path in EXAMPLES.glob("*.py")} == {*PRINTED, "rule.py"}


@pytest.mark.parametrize("name", PRINTED)
def test_a_script(name):
    printed = subprocess.check_output([sys.executable, EXAMPLES / name], text=True)
    assert re.search(PRINTED[name], printed)


def test_the_rule_in_ten_lines():
    network = lf.Network()
    x = network.input("x", lf.TensorType((3,)))
    network.output("y", x * x * x)
    optimized = lf.optimize(network, plugins=EXAMPLES / "rule.py", check=True)
    assert [op.mnemonic for op in optimized] == ["activation", "elementwise_binary"]
    assert len((EXAMPLES / "rule.py").read_text().splitlines()) <= 10
