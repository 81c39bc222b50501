"""Stock `iree-opt` registers the dialect from its IRDL, and verifies it."""

import subprocess
from itertools import accumulate

import pytest

import layerfold as lf
from layerfold.dialect import irdl, storage
from tests.compiler.test_linalg import MODELS
from tests.support.machine import corpus, installed
from tests.support.networks import Cases, small_classifier
from tests.test_layer_set import NAMES, OURS, add_layer


@pytest.fixture
def verify(tmp_path):
    (path := tmp_path / "nn.irdl").write_text(irdl())

    def run(text):
        command = [installed("iree-opt"), f"--irdl-file={path}"]
        done = subprocess.run(command, input=str(text), capture_output=True, text=True)
        assert done.returncode in (0, 1)
        return done.stderr if done.returncode else ""

    return run


def test_every_layer_is_accepted_but_those_with_a_subgraph(verify):
    """IRDL wants a terminator in each region."""
    cases = Cases(0)
    for name in *NAMES, *OURS:
        add_layer(cases, name)
    network = cases.network
    left_out = [op for op in network if op.region_fields]
    assert verify(network.extract(set(network.ops) - set(left_out))) == ""
    assert all(verify(network.extract([op])) for op in left_out)


def joined(lengths):
    cases = Cases(0)
    whole = cases.network.concat([cases.input((n,)) for n in lengths])
    origins = [(start,) for start in accumulate(lengths[:-1], initial=0)]
    cases.output(tuple(cases.network.splitter(whole, origins, [(n,) for n in lengths])))
    return cases.network


@pytest.mark.parametrize(
    ("lengths", "is_accepted"),
    [([1, 2, 1], True), ([3] + [1] * 40, True), (range(1, 17), True), (range(1, 18), False)],
)
def test_a_list_may_have_sixteen_runs_of_one_type(verify, lengths, is_accepted):
    network = joined(lengths)
    assert (verify(network) == "") == is_accepted
    assert lf.Network.parse(network.text()).bytecode() == network.bytecode()


def test_text_without_slots_or_with_stale_ones_is_read():
    text = (network := joined([1, 2])).text()
    assert "operandSegmentSizes = array<i32: 1, 1, 0" in text
    for edited in storage.text(network.module, False), text.replace("i32: 1, 1,", "i32: 2, 5,"):
        assert lf.Network.parse(edited).text() == text


def test_a_concat_that_has_lost_an_operand_is_refused(verify):
    text = joined([1, 2]).text().replace("(%arg0, %arg1)", "(%arg0)")
    assert "sum of elements" in verify(
        text.replace("(tensor<1xf32>, tensor<2xf32>) ->", "(tensor<1xf32>) ->")
    )


@pytest.mark.conformance
@pytest.mark.parametrize("name", MODELS)
def test_a_real_model_without_a_subgraph_is_accepted(verify, name):
    network = lf.load(corpus(name))
    for each in network, lf.optimize(network):
        assert bool(verify(each)) == any(op.region_fields for op in each.ops)


def test_a_quantized_network_is_accepted(verify):
    assert verify(small_classifier().network) == ""


@pytest.mark.parametrize(
    ("layer", "complaint"),
    [
        ('"nn.nothing"(%x) : (!t)', "unregistered operation"),
        ('"nn.reshape"(%x) : (!t)', '"shape" is expected'),
        ('"nn.reshape"(%x) {shape = "2"} : (!t)', "does not satisfy the constraint"),
        ('"nn.floor"(%x, %x) : (!t, !t)', "expects exactly 1"),
    ],
)
def test_what_is_refused(verify, layer, complaint):
    text = f"""!t = tensor<2xf32>
    func.func @main(%x: !t) -> !t {{
      %0 = {layer} -> !t
      return %0 : !t
    }}"""
    assert complaint in verify(text)
