import pytest

import layerfold as lf
from layerfold.dialect import Activation, rule
from layerfold.passes import Repeat, RuleSet, graph_pass


@pytest.fixture
def network():
    network = lf.Network()
    x = network.input("x", lf.TensorType((2, 3)))
    network.output("y", network.activation(x, "abs", name="a"))
    return network


def swapping(old, new):
    def swap(op: Activation):
        return op.network.activation(op.input, new) if op.function == old else None

    swap.__name__ = f"{old}_as_{new}"
    return rule(swap)


THERE, BACK = swapping("abs", "relu"), swapping("relu", "abs")


@rule
def doubling(op: Activation):
    return op.network.activation(op.network.activation(op.input, "abs"), "abs")


@rule
def dividing(op: Activation):
    op.network.softmax(op.input)
    return 1 / 0


@rule
def exiting(op: Activation):
    raise SystemExit(0)


@rule
def editing(op: Activation):
    op.network.replace(op, op.input)


@graph_pass
def half_done(network):
    network.replace(network.ops[0], network.inputs["x"])
    raise KeyError("lost")


@graph_pass
def copying(network):
    return network.copy()


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (RuleSet("both", [THERE, BACK]), lf.NetworkError, r'rule \w+_as_\w+ on layer "a".*settle'),
        (Repeat([THERE, BACK]), lf.NetworkError, "never settle: abs_as_relu, relu_as_abs"),
        (doubling, lf.NetworkError, "rule doubling.*never settle"),
        (dividing, lf.PluginError, r"rule dividing.*ZeroDivisionError.*test_manager.py, line"),
        (exiting, lf.PluginError, "rule exiting.*SystemExit"),
        (editing, lf.NetworkError, "rule editing.*write a pass"),
        (half_done, lf.PluginError, "pass half_done: KeyError"),
        (copying, lf.NetworkError, "pass copying: it must change its network in place"),
        (lambda op: None, lf.InputError, "expected a pass's name, a @rule or a @graph_pass"),
    ],
)
def test_a_faulty_step_is_named_and_the_callers_network_stays(network, step, error, message):
    before = str(network)
    with pytest.raises(error, match=message):
        lf.optimize(network, ["cse", step])
    assert str(network) == before


def test_each_pass_is_reported_with_what_fired(network):
    runs = []
    lf.optimize(network, [THERE, "dce", Repeat([BACK])], after_pass=runs.append)
    assert [(run.name, run.changed, run.fired.total()) for run in runs] == [
        ("abs_as_relu", True, 1),
        ("dce", False, 0),
        ("relu_as_abs", True, 1),
        ("relu_as_abs", False, 0),
    ]


def test_a_repeat_that_need_not_settle_stops_at_its_limit(network):
    runs = []
    lf.optimize(network, Repeat([THERE, BACK], 3, must_settle=False), after_pass=runs.append)
    assert len(runs) == 6
