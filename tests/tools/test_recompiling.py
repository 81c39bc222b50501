"""A `.lfm` as the source of another."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from layerfold.compiler.options import checked_recipe
from tests.support.networks import small_classifier
from tests.support.tflite import Graph

PLUS_ONE = """
from layerfold.passes import graph_pass

@graph_pass(exact=False)
def plus_one(network):
    network.insert_after(network.outputs["y"], lambda y: y + 1)
"""


def test_a_model_from_another_iree_is_rebuilt_with_a_remark(layerfold):
    replace(lf.compile(small_classifier().network), iree_version="3.11.0").save("old.lfm")
    assert "old.lfm is from IREE 3.11.0, so it is rebuilt" in layerfold("run", "old.lfm").err


@pytest.mark.usefixtures("chain")
def test_it_keeps_its_target_and_options_unless_another_is_named(layerfold):
    flags = "--target cortex-a76 --threads 2 --float16 --no-winograd -p cse"
    layerfold("compile", "chain.mlir", "-o", "a.lfm", *flags.split())
    layerfold("compile", "a.lfm", "-o", "a.lfm")
    kept = {
        "targets": ["cortex-a76"],
        "threads": 2,
        "float16": True,
        "winograd": False,
        "passes": ["cse"],
    }
    assert lf.Model.load("a.lfm").recipe == checked_recipe(kept)
    layerfold("compile", "a.lfm", "-o", "b.lfm", "--threads", "1", "--no-float16", "--fast-math")
    changed = {"threads": 1, "float16": False, "fast_math": True}
    assert lf.Model.load("b.lfm").recipe == checked_recipe(kept | changed)
    layerfold("compile", "a.lfm", "-o", "b.lfm", "--target", "cortex-a53")
    assert lf.Model.load("b.lfm").recipe == checked_recipe({"targets": ["cortex-a53"]})


@pytest.mark.usefixtures("chain")
def test_a_plugin_that_shaped_it_is_never_dropped_in_silence(layerfold):
    Path("plus.py").write_text(PLUS_ONE)
    lf.compile("chain.mlir")  # The same source is then in the cache, without the plugin.
    replace(lf.compile("chain.mlir", plugins="plus.py"), iree_version="3.11.0").save("old.lfm")
    for command in "run", "run --target host", "run --layer first", "compile -o new.lfm":
        assert 'needs the plugin "plus.py"' in layerfold(*command.split(), "old.lfm", code=1).err
    with pytest.raises(lf.NetworkError, match=r'old.lfm: .* needs the plugin "plus.py"'):
        lf.compile("old.lfm")
    done = layerfold("run", "old.lfm", "--plugin", "plus.py", "--json")
    assert json.loads(done.out)["outputs"][0]["values"] == [1] * 4


def test_packed_labels_stay_with_it(layerfold):
    graph = Graph()
    graph.operator("NEG", [graph.input([1, 2])], graph.tensor([1, 2]))
    with zipfile.ZipFile(graph.save(Path("model.tflite")), "a") as archive:
        archive.writestr("classes.txt", "cat\ndog\n")
    layerfold("compile", "model.tflite", "-o", "a.lfm")
    layerfold("compile", "a.lfm", "-o", "b.lfm")
    np.save("x.npy", np.float32([[2, 1]]))
    assert layerfold("run", "b.lfm", "-i", "x.npy").out.startswith("dog")


@pytest.mark.usefixtures("chain")
def test_it_needs_its_hooks_again(layerfold):
    Path("mine.py").write_text(
        "from layerfold.lowering import hook\n\n@hook\ndef greet(module):\n    print('hooked')\n"
    )
    flags = "--hook", "cse", "--plugin", "mine.py"
    assert "hooked" in layerfold("compile", "chain.mlir", "-o", "a.lfm", *flags).err
    assert lf.Model.load("a.lfm").recipe["hooks"] == ["greet", "cse"]
    layerfold("run", "a.lfm")
    layerfold("compile", "a.lfm", "-o", "b.lfm", *flags)
    with pytest.raises(lf.NetworkError, match='needs the hook "cse"; give it with --hook'):
        lf.compile("b.lfm", plugins="mine.py")
