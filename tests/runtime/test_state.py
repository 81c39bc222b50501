import numpy as np
import pytest

import layerfold as lf
from layerfold.support.memory import aligned
from tests.support.networks import Cases

# Large enough for a Session to work on the caller's own memory.
TYPE = lf.TensorType([40_000])


@pytest.fixture(scope="module")
def network():
    """It gives the input before last, the last, and the sum of all so far, from 100."""
    network = lf.Network()
    x = network.input("x", TYPE)
    older, last = network.state("older", TYPE), network.state("last", TYPE)
    total = network.state("total", TYPE, np.full(TYPE.shape, 100, "f")) + x
    network.state("idle", lf.TensorType([2], "int8", lf.Quantization(1, 7)))
    for name, value in ("older", last), ("last", x), ("total", total):
        network.update(name, value)
    for name, value in ("older", older), ("last", last), ("total", total):
        network.output(name, value)
    return lf.Network.parse(lf.optimize(network).bytecode())


def stream(run, numbers):
    """One array is reused, and the results are scribbled on: state must alias neither."""
    x, seen = aligned(TYPE.shape, TYPE.dtype), []
    for number in numbers:
        x[:] = number
        results = run([x])
        seen.append([np.unique(y).item() for y in results])
        for y in results:
            y[:] = -1
    return seen


@pytest.mark.parametrize("threads", [1, 2])
def test_each_session_keeps_its_own_state_until_it_is_reset(network, threads):
    model = lf.compile(network)
    first, second = lf.Session(model, threads), lf.Session(model, threads)
    assert [spec.name for spec in first.inputs] == ["x"]
    for _ in range(2):
        assert stream(first.run, [1, 2, 3]) == [[0, 0, 101], [0, 1, 103], [1, 2, 106]]
        first.reset()
    assert stream(second.run, [5]) == [[0, 0, 105]]


def test_the_reference_keeps_it_in_a_dict(network):
    state = {}
    seen = stream(lambda inputs: lf.evaluate(network, inputs, state=state), [1, 2, 3])
    assert (seen[-1], state["idle"].tolist()) == ([1, 2, 106], [7, 7])
    assert stream(lambda inputs: lf.evaluate(network, inputs), [1, 1]) == [[0, 0, 101]] * 2
    with pytest.raises(lf.InputError, match='unknown state "totl"'):
        lf.evaluate(network, [np.zeros(TYPE.shape, "f")], state={"totl": state["total"]})


def test_an_update_must_fit(network):
    network = network.copy()
    with pytest.raises(lf.NetworkError, match=r'state "idle": it is int8.*not float32'):
        network.update("idle", network.inputs["x"])
    with pytest.raises(lf.NetworkError, match="no such state"):
        network.update("x", network.inputs["x"])


def test_state_of_several_types_leaves_the_commands_the_same_for_each_call():
    network, dtypes = lf.Network(), ["int8", "float32", "int64", "float16"]
    for size, dtype in enumerate(dtypes, 3):
        held = network.state(dtype, lf.TensorType((size,), dtype), np.arange(size, dtype=dtype))
        network.update(dtype, held + 1)
        network.output(dtype, held)
    session = lf.Session(lf.compile(network))
    for _ in range(2):
        for turn in range(3):
            wanted = [list(range(turn, turn + size)) for size in range(3, 7)]
            assert [y.tolist() for y in session.run([])] == wanted
        session.reset()
    main = lf.emit(network, "hal").partition("public @main")[2].partition("\n  }")[0]
    assert "execute.indirect" in main
    assert "command_buffer.create" not in main


@pytest.mark.parametrize("threads", [1, 2])
def test_a_small_streaming_model_runs_in_batches_and_is_profiled_by_layer(threads):
    cases = Cases(0, "int8")
    network, x = cases.network, cases.input((1, 1, 1, 30))
    for index in range(3):
        same = {"quantization": x.type.quantization}
        past = network.state(f"past{index}", lf.TensorType((1, 4, 1, 30), "int8", **same))
        both = network.concat([past, x], 1)
        network.update(f"past{index}", network.slice(both, (0, 1, 0, 0), (1, 4, 1, 30)))
        x = network.convolution2d(both, cases.weights((30, 5, 1, 30), 0), name=f"c{index}", **same)
    cases.output(x)
    model, state = lf.compile(network, threads=threads, profile=True), {}
    assert b"batch_" in bytes(model.plan.parts[0].module)
    session = lf.Session(model, threads)
    for inputs in ([cases.data(x.shape)] for _ in range(7)):
        np.testing.assert_array_equal(
            session.run(inputs), lf.evaluate(network, inputs, state=state)
        )
    assert [each.layers for each in lf.profile(network, threads=threads)] == [
        ("c0",),
        ("c1",),
        ("c2",),
    ]
