import json
import shutil
import subprocess

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import needs


@pytest.mark.parametrize(
    "name", ["plain", 'a" ] x [ "', "back\\", r"\N\G", "<b>x</b>", "&lt;", "é"]
)
def test_graphviz_shows_a_name_as_it_is(name):
    needs(shutil.which("dot"), "Graphviz (Debian: graphviz)")
    network = lf.Network()
    x = network.input(name, lf.TensorType((2, 3)))
    network.output("y", network.addition(x, network.constant(np.float32([1])), name=name))
    drawn = json.loads(subprocess.check_output(["dot", "-Tjson"], input=network.dot().encode()))

    def lines(item):
        return [step["text"] for step in item["_ldraw_"] if step["op"] == "T"]

    layer = [name, "nn.addition", "constant float32[1]"]
    assert list(map(lines, drawn["objects"])) == [[f'input "{name}"'], layer, ['output "y"']]
    assert list(map(lines, drawn["edges"])) == [["float32[2x3]"]] * 2
