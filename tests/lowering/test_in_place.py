"""A scatter writes into its input, unless something else can still see that."""

import re

import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import assert_close

WIDTH = 7


def filling(rows, twist=None):
    """A loop that writes a row of three tensors in each turn: one an input, two of equal zeros."""
    network = lf.Network()
    x = network.input("x", lf.TensorType((rows, WIDTH)))
    zeros, start = network.fill(x.shape), network.constant(np.int32([0]))
    initial = [start, x, zeros, zeros]
    condition, body = lf.Network(), lf.Network()
    (time, *_), (place, *tensors) = (
        [inner.input(f"x{i}", each.type) for i, each in enumerate(initial)]
        for inner in (condition, body)
    )
    condition.output("more", condition.comparison(time, time.like(3), "less"))
    body.output("time", place + 1)
    made = []
    for index, each in enumerate(tensors):
        row = body.gather_nd(each, place) + (index + 1)
        old = tensors[0] if twist == "reads old" and index == 1 else each
        made.append(body.scatter_nd(place, row + body.gather_nd(old, place), each))
    last = {"keeps old": tensors[0], "gives twice": made[0]}.get(twist, made[2])
    second = made[1] + tensors[2] if twist in ("keeps old", "gives twice") else made[1]
    for index, y in enumerate([made[0], second, last]):
        body.output(f"y{index}", y)
    for index, y in enumerate(network.while_loop(initial, condition, body)[1:]):
        network.output(f"y{index}", y)
    network.output("sum", x + zeros)
    network.output("once", network.scatter_nd(start, network.fill((WIDTH,), 5), x))
    return network


@pytest.mark.parametrize("twist", [None, "reads old", "keeps old", "gives twice"])
@pytest.mark.parametrize("rows", [50, "rows"])
def test_nothing_else_sees_what_a_loop_writes(rows, twist):
    network = filling(rows, twist)
    session = lf.Session(lf.compile(network))
    x = np.random.default_rng(0).standard_normal((50, WIDTH), np.float32)
    before, expected = x.copy(), lf.evaluate(network, [x])
    for _ in range(2):
        for ours, theirs in zip(session.run([x]), expected, strict=True):
            assert_close(ours, theirs)
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("rows", [50, "rows"])
def test_a_turn_copies_no_tensor_that_it_scatters_into(rows):
    blocks = re.split(r"\n *\^bb", lf.emit(filling(rows), "stream"))
    (turn,) = (each for each in blocks if "still looping" in each)
    assert set(re.findall(r"stream\.cmd\.copy [^:]*, (\S+) :", turn)) <= {"%c1", "%c4"}
