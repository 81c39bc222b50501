"""Placing layers and cutting networks, with made-up targets and the reference."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.passes.partition import Candidate, Placing, split
from tests.support.networks import assert_close
from tests.support.tangles import Tangle

CPU = Candidate("cpu", False, lambda op: None)
GPU = Candidate("gpu", True, lambda op: "it is odd" if op.name.startswith("odd") else None)


def heavy(x, name):
    weights = x.network.constant(np.eye(64, dtype=np.float32))
    return x.network.fully_connected(x, weights, name=name)


def network_of(build):
    network = lf.Network()
    network.output("y", build(network.input("x", lf.TensorType((4, 64)))))
    return network


def parts(network, candidates=(GPU, CPU)):
    found = Placing(network, candidates).parts()
    return [(home.name, *(op.name for op in ops)) for home, ops in found]


def test_neighbours_join_and_each_crossing_is_marked():
    def build(x):
        a, b = heavy(heavy(x, "a"), "odd1"), heavy(heavy(x, "b"), "odd2")
        return heavy(x.network.addition(a, b, name="sum"), "last")

    network = network_of(build)
    assert parts(network) == [
        ("gpu", "a", "b"),
        ("cpu", "a to cpu", "odd1", "b to cpu", "odd2"),
        ("gpu", "odd1 to gpu", "odd2 to gpu", "sum", "last"),
    ]
    assert sum(op.mnemonic == "mem_copy" for op in network) == 4


def test_the_order_with_the_fewest_parts_is_taken():
    network = network_of(lambda x: heavy(heavy(x, "a") + heavy(x, "odd"), "b"))
    assert [part[0] for part in parts(network)] == ["cpu", "gpu"]


def test_a_small_island_stays_with_its_neighbours_unless_it_is_hinted():
    def build(x):
        return heavy(x.network.softmax(heavy(x, "odd1"), name="small"), "odd2")

    placing = Placing(network_of(build), (GPU, CPU))
    assert len(placing.parts()) == 1
    assert [why["gpu"][:10] for why in placing.reasons.values()] == [
        "it is odd",
        "too little",
        "it is odd",
    ]
    (hinted := network_of(build)).hint("small", "gpu")
    assert len(parts(hinted)) == 3


def test_a_hint_comes_first_and_survives_saving_and_rewriting():
    network = network_of(lambda x: x.network.l2_normalization(heavy(x, "a"), name="norm"))
    network.hint("norm", "x86-64")
    network.hint("a", "mali-g610")
    network = lf.Network.parse(str(network.with_shapes({"x": (2, 64)})))
    rows = lf.place(network, "x86-64-v2,x86-64")
    assert [(row.op, row.target) for row in rows[:2]] == [
        ("fully_connected", "x86-64-v2"),
        ("mem_import", "x86-64"),
    ]
    assert "not among the targets" in rows[0].declined["mali-g610"]
    assert {row.declined["x86-64-v2"] for row in rows[2:]} == {"the layer's hint is x86-64"}
    with pytest.raises(lf.NetworkError, match='unknown layer "nrom"'):
        network.hint("nrom", "cpu")
    network.hint("a", "hots")
    with pytest.raises(lf.TargetError, match='hint of layer "a": unknown target "hots"'):
        lf.compile(network)


def test_if_none_takes_a_layer_the_error_has_each_reason():
    other = Candidate("npu", True, lambda op: "it is asleep")
    message = r'"odd" \(nn.fully_connected\)\n +gpu: it is odd\n +npu: it is asleep'
    with pytest.raises(lf.UnsupportedError, match=message):
        Placing(network_of(lambda x: heavy(heavy(x, "a"), "odd")), (GPU, other))


@pytest.mark.parametrize("seed", range(30))
def test_any_placement_keeps_the_values(seed):
    cases = Tangle(seed)
    network = cases.network
    cases.output((cases.values[0], network.constant(cases.data((2,))), cases.values[-1]))
    expected = lf.evaluate(network, cases.inputs)
    for op in network.ops:
        network.hint(op, cases.pick("cpu", "gpu"))
    cut = split(network, [ops for _, ops in Placing(network, (GPU, CPU)).parts()])
    known = dict(zip(cut.sources, cases.inputs, strict=True))
    for piece in cut.pieces:
        results = lf.evaluate(piece.network, [known[index] for index in piece.inputs])
        known |= zip(piece.outputs, results, strict=True)
    for index, array in zip(cut.sinks, expected, strict=True):
        assert_close(known[index], array)
