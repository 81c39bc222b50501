import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import Activation, Permutation, Softmax, rule
from layerfold.passes import graph_pass
from tests.support.networks import small_classifier


@pytest.fixture
def network():
    network = lf.Network()
    x = network.transpose(network.input("x", lf.TensorType((3, 3, 3))), (1, 2, 0), name="one")
    x = network.transpose(x, (0, 2, 1), name="two")
    network.output("y", network.softmax(network.activation(x, "clamp", 0, 6, name="cap"), name="p"))
    return network


@rule
def compose_backwards(op: Permutation):
    if not isinstance(inner := op.input.producer, Permutation):
        return None
    return op.network.transpose(inner.input, [op.order[axis] for axis in inner.order])


@rule
def forget_the_top(op: Activation):
    return op.network.activation(op.input, "relu") if op.function == "clamp" else None


def sharpen(network):
    (op,) = (op for op in network if isinstance(op, Softmax))
    network.replace(op, network.rebuild(op, beta=1.01).result)


@pytest.mark.parametrize(
    ("step", "culprit"),
    [
        (compose_backwards, 'rule compose_backwards on layer "two"'),
        (forget_the_top, 'rule forget_the_top on layer "cap"'),
        (graph_pass(sharpen), 'pass sharpen: layer "p"'),
    ],
)
def test_what_changes_an_answer_is_named_with_its_layer(network, step, culprit):
    lf.optimize(network, [step, "default"]).verify()
    with pytest.raises(lf.CheckError, match=f"{culprit}.*changed an answer.*elements differ"):
        lf.optimize(network, ["cse", step, "default"], check=True)


def test_a_broken_rule_is_caught_in_a_branch(network):
    outer = lf.Network()
    flag, x = outer.input("if", lf.TensorType((), bool)), outer.input("x", network.inputs["x"].type)
    outer.output("y", outer.conditional(flag, [x], network, network))
    with pytest.raises(lf.CheckError, match='compose_backwards on layer "two"'):
        lf.optimize(outer, [compose_backwards], check=True)


def test_one_step_in_every_code_is_caught():
    @rule
    def shifted(op: Activation):
        if op.function != "relu":
            return None
        type = op.result.type
        return op.network.activation(op.input, "clamp", min=type.scale, result=type)

    with pytest.raises(lf.CheckError, match="rule shifted"):
        lf.optimize(small_classifier().network, [shifted], check=True)


def test_the_callers_inputs_can_be_used(network):
    small = np.ones((3, 3, 3), np.float32)
    assert lf.optimize(network, [forget_the_top], check=[small]).ops[2].function == "relu"
    with pytest.raises(lf.CheckError, match=r"6\.0 became 7\.0"):
        lf.optimize(network, [forget_the_top], check={"x": small * 7})


def test_a_pass_can_say_that_it_is_not_exact(network):
    assert lf.optimize(network, [graph_pass(exact=False)(sharpen)], check=True).ops[-1].beta > 1
