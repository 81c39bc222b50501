import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf

FAULTY = """
from layerfold.dialect import Activation
from layerfold.lowering import elementwise, lowering

@lowering(when=lambda op: op.name == "third")
def wrong(op: Activation, x):
    return elementwise(lambda each: each + 1, x, dtype=x.dtype)
"""
DOUBLING = """
from layerfold.passes import graph_pass

@graph_pass(exact=False)
def double(network):
    for y in list(network.outputs.values()):
        network.insert_after(y, lambda y: y * 2)
"""
SCALING = """
from layerfold.passes import graph_pass

@graph_pass(tolerance={})
def scale(network):
    for y in list(network.outputs.values()):
        network.insert_after(y, lambda y: y * 1.02)
"""

pytestmark = pytest.mark.usefixtures("chain")


def test_check_names_the_first_layer_that_differs(layerfold):
    Path("faulty.py").write_text(FAULTY)
    assert "agrees with reference" in layerfold("check", "chain.mlir").out
    np.save("x.npy", np.float32([1, 2, 3, 4]))
    layerfold("run", "chain.mlir", "-i", "x.npy", "--layer=third", "--layer=second", "-o", "y.npz")
    for against in "reference", "y.npz":
        arguments = "check", "chain.mlir", "-i", "x.npy", "--against", against
        done = layerfold(*arguments, "--plugin", "faulty.py", code=1)
        assert done.out.endswith('the first layer that differs is "third"\n')


def test_a_saved_models_own_code_is_what_is_checked(layerfold):
    Path("faulty.py").write_text(FAULTY)
    np.save("x.npy", np.float32([1, 2, 3, 4]))
    layerfold("run", "chain.mlir", "-i", "x.npy", "--layer=second", "-o", "y.npz")
    model = lf.compile("chain.mlir", plugins="faulty.py")
    model.save("needy.lfm")
    replace(model, recipe={}).save("broken.lfm")
    for path in "needy.lfm", "broken.lfm":
        for against in "reference", "y.npz":
            done = layerfold("check", path, "-i", "x.npy", "--against", against, code=1)
            assert done.out.startswith('"y": off by')
            assert ("faulty.py" in done.err) == (path == "needy.lfm")


def test_a_pass_that_changes_any_network_is_named_instead_of_a_layer(layerfold):
    Path("doubling.py").write_text(DOUBLING)
    done = layerfold("check", "chain.mlir", "--plugin", "doubling.py", "--json", code=1)
    assert [json.loads(done.out)[key] for key in ("first_pass", "first_layer")] == ["double", None]


def test_an_approximation_is_held_to_its_tolerance_and_hides_no_other_fault(layerfold):
    for name, tolerance in ("loose.py", 0.03), ("tight.py", 0.01):
        Path(name).write_text(SCALING.format(tolerance))
    assert "agrees" in layerfold("check", "chain.mlir", "--plugin", "loose.py").out
    for command in ["check"], ["opt", "--check"]:
        done = layerfold(*command, "chain.mlir", "--plugin", "tight.py", code=1)
        assert re.search("pass scale: .*tolerance of 0.01: .*off by 0.02 of its norm", done.err)
    Path("faulty.py").write_text(FAULTY.replace("each + 1", "each * 1.005"))
    done = layerfold("check", "chain.mlir", "--plugin", "loose.py", "--plugin", "faulty.py", code=1)
    assert done.out.endswith('the first layer that differs is "third"\n')


def test_the_tolerance_follows_how_a_saved_model_was_compiled(layerfold):
    np.save("x.npy", np.float32([1, 2, 3, 4]))
    model = lf.compile("chain.mlir")
    np.save("y.npy", lf.Session(model).run([np.load("x.npy")])[0] * np.float32(1.001))
    for float16 in False, True:
        replace(model, recipe={"float16": float16}).save("a.lfm")
        layerfold("check", "a.lfm", "-i", "x.npy", "--against", "y.npy", code=not float16)


def test_several_sets_carry_state_and_unnamed_outputs_go_in_order(layerfold):
    network = lf.Network()
    x = network.input("x", lf.TensorType((2,)))
    network.output("y", total := network.state("total", x.type) + x)
    network.update("total", total)
    network.save("sum.mlir")
    np.save("x.npy", np.float32([1, 2]))
    command = "check", "sum.mlir", "-i", "x.npy", "-i", "x.npy", "--against"
    np.savez("right.npz", np.float32([[1, 2], [2, 4]]))
    np.savez("wrong.npz", np.float32([[1, 2], [1, 2]]))
    np.savez("short.npz", np.float32([[1, 2]]))
    for against in "reference", "host", "right.npz":
        assert "agrees" in layerfold(*command, against).out
    assert "in set 2" in layerfold(*command, "wrong.npz", code=1).out
    assert "outputs of 2 sets" in layerfold(*command, "short.npz", code=1).err
    assert "list of targets is empty" in layerfold(*command, "", code=1).err
