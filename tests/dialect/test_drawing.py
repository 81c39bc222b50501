import json
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import drawing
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


def chain(length):
    network = lf.Network()
    x = network.input("x", lf.TensorType((2,)))
    for _ in range(length):
        x = network.floor(x, name="<é>")
    network.output("y", x)
    return network


def test_a_notebook_shows_a_picture():
    needs(shutil.which("dot"), "Graphviz (Debian: graphviz)")
    assert "<é>" in ElementTree.fromstring(chain(2)._repr_svg_()).itertext()


@pytest.mark.parametrize("cause", ["no Graphviz", "too large", "too slow"])
def test_a_notebook_falls_back_to_the_repr(cause, monkeypatch, tmp_path):
    if cause == "no Graphviz":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(drawing, "_MOST_DRAWN" if cause == "too large" else "_MOST_SECONDS", 0)
    assert chain(2)._repr_svg_() is None
