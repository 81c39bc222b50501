import numpy as np
import pytest
from hypothesis import given, strategies as st

import layerfold as lf
from layerfold.dialect import Constant, Permutation, Reshape
from tests.support.networks import assert_same_values, small_classifier


@st.composite
def networks(draw):
    """Reshapes and transposes among other layers, with fan-out and axes of equal size."""
    network = lf.Network()
    shape = draw(st.lists(st.integers(1, 3), max_size=4))
    values = [network.input("x", lf.TensorType(shape))]
    for _ in range(draw(st.integers(1, 14))):
        x = draw(st.sampled_from(values[-3:]))
        axes = draw(st.permutations(range(x.rank)))
        match draw(st.sampled_from(["transpose", "permute", "reshape", "flatten", "tanh", "sub"])):
            case "transpose" | "permute" as kind:
                values.append(getattr(network, kind)(x, axes))
            case "reshape":
                values.append(network.reshape(x, draw(st.permutations(shape))))
            case "flatten":
                values.append(network.reshape(x, (1, x.type.size)))
            case "tanh":
                values.append(network.activation(x, "tanh"))
            case "sub":
                other = draw(st.sampled_from([y for y in values if y.shape == x.shape]))
                values.append(network.elementwise_binary(x, other, "sub"))
    for index, value in enumerate(
        [values[-1], *draw(st.lists(st.sampled_from(values), max_size=2))]
    ):
        network.output(f"y{index}", value)
    return network


@given(networks())
def test_optimizing_keeps_the_values_and_leaves_nothing_to_fold(network):
    original = str(network)
    optimized = lf.optimize(network)
    assert str(network) == original
    assert_same_values(network, optimized)
    assert str(lf.optimize(optimized)) == str(optimized)
    assert len(optimized.ops) <= len(network.ops)
    for op in optimized.ops:
        assert op.result.is_used
        for kind in Permutation, Reshape:
            assert not (isinstance(op, kind) and isinstance(op.input.producer, kind))


def test_a_long_chain_folds_completely():
    network = lf.Network()
    x = network.input("x", lf.TensorType((2, 3, 4)))
    for _ in range(1500):
        x = network.transpose(x, (1, 2, 0))
    network.output("y", x)
    assert lf.optimize(network).ops == []


def test_an_unknown_pass_is_named():
    with pytest.raises(lf.InputError, match='unknown pass "fold-reshape"; did you mean'):
        lf.optimize(lf.Network(), ["fold-reshape"])


def test_weights_that_do_not_change_are_the_same_memory():
    network = small_classifier(dtype="float32").network
    network.insert_after(network.inputs["x1"], lambda x: network.reverse_v2(x, [1]))
    last = network.outputs["y0"].producer
    network.set_output("y0", network.transpose(last.result * 2, (1, 0)))
    originals = [op.value for op in network if isinstance(op, Constant)]
    shared = [
        any(np.shares_memory(op.value, each) for each in originals)
        for op in lf.optimize(network)
        if isinstance(op, Constant) and op.value.ndim > 1
    ]
    assert shared == [True, True, True, False]
