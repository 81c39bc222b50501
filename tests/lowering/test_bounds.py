"""An index out of range is an error that names its layer."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import layerfold as lf
from tests.support.machine import installed, needs_vulkan
from tests.support.networks import Cases

TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)


def lookups():
    cases = Cases(0)
    network, table = cases.network, cases.network.constant(TABLE)
    ids, rows, strict = (cases.feed(np.zeros(s, "int64")) for s in ((2,), (1, 2), (1,)))
    cases.output(network.gather(table, ids, name="words"))
    cases.output(network.gather_nd(table, rows, name="cells"))
    cases.output(network.gather(table, strict, 1, bounds="strict", name="columns"))
    return network


def runner(network, way):
    if way == "vulkan":
        needs_vulkan()
    if way == "reference":
        return partial(lf.evaluate, network)
    return lf.Session(lf.compile(network, way)).run


@pytest.mark.parametrize("way", ["reference", "host", "vulkan"])
def test_gathers(way):
    run, good = runner(lookups(), way), [[3, -4], [[-1, 1]], [1]]
    for place, bad, message in (
        (0, [4, 0], '"words".* from -4 to 3'),
        (0, [0, -5], "words"),
        (0, [2**32, 0], "words"),
        (1, [[0, 2]], '"cells".* from -4 to 3, -2 to 1'),
        (2, [-1], '"columns".* from 0 to 1'),
    ):
        with pytest.raises(lf.BoundsError, match=message):
            run([np.int64(bad if index == place else x) for index, x in enumerate(good)])
        found = run(list(map(np.int64, good)))
        assert [y.ravel().tolist() for y in found] == [[6, 7, 0, 1], [7], [1, 3, 5, 7]]


def test_a_failed_scatter_leaves_the_state_as_it_was():
    network = lf.Network()
    place = network.input("place", lf.TensorType((1,), "int32"))
    counts = network.state("n", lf.TensorType(TABLE.shape), TABLE)
    more = network.scatter_nd(place, counts.like([10, 10]), counts, "add", name="cache")
    network.update("n", more)
    network.output("y", more)
    session = lf.Session(lf.compile(network))
    session.run([np.int32([1])])
    with pytest.raises(lf.BoundsError, match="cache"):
        session.run([np.int32([4])])
    assert session.run([np.int32([1])])[0].ravel().tolist() == [0, 1, 22, 23, 4, 5, 6, 7]


@pytest.mark.parametrize("way", ["reference", "host"])
def test_a_constant_index_fails_only_on_the_branch_that_runs(way):
    def branch(index):
        inner = lf.Network()
        x = inner.input("x", lf.TensorType((2,)))
        row = inner.gather(inner.constant(TABLE), inner.constant(np.int32(index)), name="row")
        inner.output("y", x + row)
        return inner

    cases = Cases(0)
    flag, x = cases.feed(np.array(True)), cases.feed(np.zeros(2, np.float32))
    cases.output(cases.network.conditional(flag, [x], branch(1), branch(9)))
    run = runner(cases.network, way)
    assert run(cases.inputs)[0].tolist() == [2, 3]
    with pytest.raises(lf.BoundsError, match="row"):
        run([np.array(False), cases.inputs[1]])


def test_a_bare_module_fails_with_a_status(tmp_path):
    lf.export(lookups(), tmp_path / "bare.vmfb")
    command = [installed("iree-run-module"), f"--module={tmp_path}/bare.vmfb", "--function=main"]
    for first, fails in (3, False), (4, True):
        inputs = f"2xi64={first} 0", "1x2xi64=0 0", "1xi64=0"
        done = subprocess.run([*command, *(f"--input={x}" for x in inputs)], capture_output=True)
        assert (done.returncode != 0, b"words" in done.stderr) == (fails, fails)


def test_checking_a_pass_on_noise_survives_wild_indices():
    assert len(lf.optimize(lookups(), check=True).ops) == len(lookups().ops)


def test_a_stored_detector_still_reads_zeros_for_its_unused_places():
    """Its fixture was decomposed when every index was allowed."""
    network = lf.load(Path(__file__).parents[1] / "fixtures" / "version1_detector.mlir")
    boxes, scores = np.zeros((1, 2, 4), np.float32), np.float32([[[0.9], [0.1]]])
    found, *_, count = lf.Session(lf.compile(network)).run([boxes, scores])
    assert (found.tolist(), count.tolist()) == ([[[0, 0, 1, 1], [0] * 4]], [1])
