import copy
import gc

import numpy as np
import pytest
from hypothesis import given, strategies as st

import layerfold as lf
from layerfold.dialect import Activation, apply_rules, rule

X = np.float32([-3, 2])


@pytest.fixture
def network():
    """y = a + b, where a = |x| and b = a squared."""
    network = lf.Network()
    a = network.activation(network.input("x", lf.TensorType((2,))), "abs", name="a")
    network.output("y", network.addition(a, network.activation(a, "square", name="b"), name="sum"))
    return network


def names(network):
    return [op.name for op in network]


def answer(network):
    network.verify()
    return lf.evaluate(lf.Network.parse(str(network)), [X])[0].tolist()


def negated(x):
    return x.network.elementwise_unary(x, "neg", name="new")


def test_insert_before_changes_one_edge(network):
    network.insert_before(network.ops[2], 0, negated)
    assert (names(network), answer(network)) == (["a", "b", "new", "sum"], [6, 2])


def test_insert_after_changes_every_edge_and_output(network):
    network.insert_after(network.ops[0].result, lambda a: a + 1)
    assert answer(network) == [20, 12]
    network.insert_after(network.outputs["y"], negated)
    network.insert_after(network.inputs["x"], lambda x: x * 2)
    assert answer(network) == [-56, -30]


def test_a_later_layer_is_moved_ahead_of_its_new_reader(network):
    network.set_operand(network.ops[1], 0, negated(network.inputs["x"]) + 1)
    assert answer(network) == [19, 3]


def test_a_part_is_extracted_and_substituted(network):
    a, b, total = network.ops
    assert network.part([total, b]) == ([b, total], [a.result], [total.result])
    body = network.extract([b, total])
    assert lf.evaluate(body, [X])[0].tolist() == [6, 6]
    network.substitute([a], body)
    assert answer(network) == [42, 42]
    network.substitute([b, total], negated)
    assert (names(network), answer(network)) == (["b", "sum", "new"], [-6, -6])


def test_layers_can_be_erased_while_iterating(network):
    visited = []
    for op in network:
        visited.append(op.name)
        if op.name == "a":
            network.replace(network.ops[1], op.result)
    assert (visited, answer(network)) == (["a", "sum"], [6, 4])


def test_outputs_are_moved_and_removed(network):
    network.output("z", network.outputs["y"])
    network.set_output("z", network.ops[1].result)
    network.remove_output("y")
    assert (list(network.outputs), answer(network)) == (["z"], [9, 4])


def test_observers_see_edits_and_rules(network):
    @rule
    def square_as_product(op: Activation):
        return op.input * op.input if op.function == "square" else None

    added, erased = [], []
    with network.observing(lambda op: added.append(op.mnemonic), lambda op: erased.append(op.name)):
        network.erase(negated(network.inputs["x"]).producer)
        apply_rules(network, [square_as_product])
    negated(network.inputs["x"])
    assert (added, erased) == (["elementwise_unary", "elementwise_binary"], ["new", "b"])


def test_shapes_are_inferred_anew(network):
    assert network.with_shapes({"x": (5, 7)}).outputs["y"].shape == (5, 7)
    network.output("flat", network.reshape(network.outputs["y"], (2, 1), name="column"))
    with pytest.raises(lf.NetworkError, match='layer "column"'):
        network.with_shapes({"x": (5, 7)})


def test_lifetimes_and_the_peak(network):
    network.set_output("y", network.concat([network.outputs["y"], network.constant(X)], 0))
    memory = network.memory()
    spans = [(each.first, each.last, each.bytes) for each in memory.lifetimes]
    assert spans == [(0, 0, 8), (0, 2, 8), (1, 2, 8), (2, 4, 8), (4, 4, 16)]
    assert (memory.peak, memory.peak_layer.name, memory.constants) == (24, "sum", 8)


def erasing_in_an_observer(network):
    with network.observing(erased=network.erase):
        network.erase(negated(network.inputs["x"]).producer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n: n.set_operand(n.ops[0], 0, n.ops[1].result), "depends on it"),
        (lambda n: n.set_operand(n.ops[0], 1, n.inputs["x"]), "no operand 1"),
        (lambda n: n.insert_before(n.ops[1], 0, lambda x: n.reshape(x, (1, 2))), "operand 0 is"),
        (lambda n: n.insert_after(n.ops[0].result, lambda x: negated(x) and None), "a value"),
        (lambda n: n.substitute(n.ops[::2], negated), "comes back"),
        (lambda n: n.substitute(n.ops[:1], lambda x: negated(n.ops[1].result)), "it replaces"),
        (lambda n: n.substitute(n.ops[:1], lf.Network()), "do not fit"),
        (lambda n: n.remove_output("z"), 'unknown output "z"'),
        (lambda n: n.erase("a"), "expected a layer"),
        (erasing_in_an_observer, "an observer cannot change"),
    ],
)
def test_a_refused_change_keeps_the_answer(network, change, message):
    with pytest.raises(lf.NetworkError, match=message):
        change(network)
    assert answer(network) == [12, 6]
    assert len(network.ops) == 3 + (change is erasing_in_an_observer)


EDITS = [
    lambda n, op, other, x: n.erase(op),
    lambda n, op, other, x: n.replace(op, x),
    lambda n, op, other, x: n.replace_uses(op.result, x),
    lambda n, op, other, x: n.set_operand(op, 0, x),
    lambda n, op, other, x: n.insert_before(op, 0, lambda y: y + x),
    lambda n, op, other, x: n.insert_after(x, lambda y: y * other.result),
    lambda n, op, other, x: n.substitute([op, other], lambda *inputs: negated(x)),
    lambda n, op, other, x: n.substitute([op], n.extract([other])),
    lambda n, op, other, x: n.set_output("y", x),
    lambda n, op, other, x: n.rebuild(op),
    lambda n, op, other, x: (copy.deepcopy(op).name, x.users, x.sole_user, repr(op), n.dot()),
    lambda n, op, other, x: apply_rules(n, [rule(_bypass)]),
]


def _bypass(op: Activation):
    return op.input


@given(st.lists(st.tuples(st.sampled_from(EDITS), *[st.integers(0, 99)] * 3), min_size=20))
def test_any_edits_with_any_old_handles_leave_a_valid_network(edits):
    network = lf.Network()
    values = [network.input("x", lf.TensorType((2,)))]
    for _ in range(4):
        values.append(network.activation(values[-1] + values[len(values) // 2], "tanh"))
    network.output("y", values[-1])
    ops = network.ops
    with network.observing(added=lambda op: (ops.append(op), values.append(op.result))):
        for edit, first, second, third in edits:
            try:
                edit(
                    network,
                    ops[first % len(ops)],
                    ops[second % len(ops)],
                    values[third % len(values)],
                )
            except lf.NetworkError:
                gc.collect(0)
    assert len(answer(network)) == 2
