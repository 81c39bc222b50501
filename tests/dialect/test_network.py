import gc

import numpy as np
import pytest
from hypothesis import given, strategies as st

import layerfold as lf
from tests.support.networks import DTYPES, small_classifier


def chain():
    network = lf.Network()
    x = network.input("x", lf.TensorType((2, 3)))
    network.output("y", network.softmax(network.activation(x, "abs", name="a"), name="b"))
    return network


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_a_saved_network_reads_back_the_same(dtype, suffix, tmp_path):
    cases = small_classifier(dtype=dtype)
    cases.network.save(path := tmp_path / f"net{suffix}")
    loaded = lf.load(path)
    assert str(loaded) == str(cases.network)
    np.testing.assert_equal(
        lf.evaluate(loaded, cases.inputs), lf.evaluate(cases.network, cases.inputs)
    )


@given(st.text() | st.sampled_from(['"', "a\nb", "\x1b[2J", "\\22", " loc(unknown)\n", "%0 }"]))
def test_names_stay_text(name):
    network = lf.Network()
    network.output(name, network.softmax(network.input(name, lf.TensorType((2,))), name=name))
    loaded = lf.Network.parse(network.text())
    assert [*loaded.inputs, *loaded.outputs, loaded.ops[0].name] == [name] * 3
    assert not set(repr(loaded.ops[0])) & set("\0\n\r\x1b\x9b")


@pytest.mark.parametrize(
    "array",
    [
        np.float32(3),
        np.full((2, 3), 200, np.uint8),
        np.arange(6, dtype=np.int32).reshape(2, 3).T,
        np.arange(4, dtype=">f4"),
        np.zeros((0, 2), np.int8),
    ],
)
def test_a_constant_keeps_its_values(array):
    network = lf.Network()
    network.output("y", network.constant(array))
    (result,) = lf.evaluate(lf.Network.parse(network.bytecode()), [])
    assert (result.shape, result.dtype.name) == (array.shape, array.dtype.name)
    np.testing.assert_array_equal(result, array)


def test_a_copy_is_independent():
    network = chain()
    copy = network.copy()
    copy.replace(copy.ops[0], [copy.inputs["x"]])
    assert [op.name for op in network.ops] == ["a", "b"]
    assert [op.name for op in copy.ops] == ["b"]


def test_handles_outlive_their_network_and_weights_their_handles():
    value = chain().outputs["y"]
    weights = small_classifier().network.ops[0].value
    gc.collect()
    assert value.producer.input.producer.name == "a"
    np.testing.assert_array_equal(weights, small_classifier().network.ops[0].value)


def test_an_erased_op_raises_instead_of_reading_freed_memory():
    network = chain()
    op, value = network.ops[0], network.ops[0].result
    network.replace(op, [network.inputs["x"]])
    for use in (lambda: op.input, lambda: value.type, lambda: network.softmax(value)):
        with pytest.raises(lf.NetworkError, match="erased"):
            use()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n: n.erase(n.ops[0]), "while its result is used"),
        (lambda n: n.replace(n.ops[0], [n.ops[1].result]), "computed before it"),
        (lambda n: n.replace(n.ops[0], [n.input("z", lf.TensorType((6,)))]), "the replacement is"),
        (lambda n: n.replace(chain().ops[0], [n.inputs["x"]]), "another network"),
        (lambda n: n.input("x", lf.TensorType((1,))), "another input has that name"),
        (lambda n: n.output("y", n.inputs["x"]), "another output has that name"),
        (lambda n: setattr(n.ops[1], "axis", 0), "read-only"),
    ],
)
def test_a_change_that_would_corrupt_the_graph_is_refused(change, message):
    network = chain()
    with pytest.raises(lf.NetworkError, match=message):
        change(network)
    network.verify()
    assert len(network.ops) == 2
