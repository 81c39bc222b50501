"""Stock `iree-opt` registers the dialect from its IRDL, and verifies it."""

import subprocess

import pytest

from layerfold.dialect import Recurrence, Splitter, StandIn, irdl
from tests.support.machine import installed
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


def is_describable(op):
    """IRDL binds all of a list to one type, and wants a terminator in each region."""
    lists = [getattr(op, field.name) for field in op.operand_fields if field.variadic]
    lists += [op.results] * isinstance(op, Recurrence | Splitter | StandIn)
    return not op.region_fields and all(len({x.type for x in each}) <= 1 for each in lists)


def test_every_layer_is_accepted_but_those_that_irdl_cannot_describe(verify):
    cases = Cases(0)
    for name in *NAMES, *OURS:
        add_layer(cases, name)
    network = cases.network
    left_out = [op for op in network if not is_describable(op)]
    assert verify(network.extract(set(network.ops) - set(left_out))) == ""
    assert 4 <= len(left_out) <= 8
    assert all(verify(network.extract([op])) for op in left_out)


def test_a_quantized_network_is_accepted(verify):
    assert verify(small_classifier().network) == ""


@pytest.mark.parametrize(
    ("layer", "complaint"),
    [
        ('"nn.nothing"(%x) : (!t)', "unregistered operation"),
        ('"nn.reshape"(%x) : (!t)', '"shape" is expected'),
        ('"nn.reshape"(%x) {shape = "2"} : (!t)', "does not satisfy the constraint"),
        ('"nn.floor"(%x, %x) : (!t, !t)', "expects exactly 1"),
        ('"nn.concat"(%x, %y) : (!t, tensor<0xf32>)', "expected 'tensor<2xf32>'"),
    ],
)
def test_what_is_refused(verify, layer, complaint):
    text = f"""!t = tensor<2xf32>
    func.func @main(%x: !t, %y: tensor<0xf32>) -> !t {{
      %0 = {layer} -> !t
      return %0 : !t
    }}"""
    assert complaint in verify(text)
