"""Recurrent operators against LiteRT, over several calls. Integers match to the bit."""

from functools import partial

import pytest

from tests.support.networks import Cases, assert_close
from tests.support.tflite import Graph

BATCH, DEPTH, UNITS, TANH = 2, 7, 9, 4
FEATURES = ["", "cifg", "peephole", "norm", "projection", "cifg peephole norm projection clip"]


class Recurrent(Graph):
    def __init__(self, dtype):
        super().__init__()
        self.cases = Cases(0, dtype)

    def element(self, *quantized):
        return quantized if self.cases.quantized else ()

    def weights(self, shape, dtype, scale, zero_point=0):
        if not self.cases.quantized:
            return self.constant(self.cases.data(shape) / 2)
        codes = self.cases.data(shape, dtype)
        return self.constant(codes * 20 if dtype == "int32" else codes | 1, scale, zero_point)

    def state(self, shape, *quantized):
        return self.tensor(shape, *self.element(*quantized), isVariable=True)

    def calls(self, shape):
        return [[self.cases.data(shape)] for _ in range(4)]


def lstm(m, name, shape, features, **fields):
    # LiteRT's integer kernel takes the output's size for that of the peephole weights.
    size = 5 if "projection" in features else UNITS
    size = UNITS if "peephole" in features and m.cases.quantized else size

    def gates(count, *kind, feature=""):
        absent = count if feature not in features else int("cifg" in features)
        return [-1] * absent + [m.weights(*kind) for _ in range(count - absent)]

    hidden = "int8", 0.008, 3
    inputs = [
        m.input(shape, *m.element("int8", 0.01, -20)),
        *gates(4, (UNITS, DEPTH), "int8", 0.01),
        *gates(4, (UNITS, size), "int8", 0.006),
        *gates(3, (UNITS,), "int16", 2e-5, feature="peephole"),
        *gates(4, (UNITS,), "int32", 1e-4),
        m.weights((size, UNITS), "int8", 0.005) if "projection" in features else -1,
        m.weights((size,), "int32", 1e-4) if "projection" in features else -1,
        m.state((BATCH, size), *hidden),
        m.state((BATCH, UNITS), "int16", 2**-11),
        *gates(4, (UNITS,), "int16", 5e-5, feature="norm"),
    ]
    if m.cases.quantized:
        scales = [m.tensor([0], "int16", scale) for scale in (3e-4, 4e-4, 5e-4, 6e-4)]
        fields["intermediates"] = [*scales, m.tensor([0], *hidden)]
    if "clip" in features:
        fields |= {"cellClip": 0.9, "projClip": 0.4}
    options = "LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM"
    y = m.tensor([], *m.element(*hidden))
    m.operator(name, inputs, y, options, fusedActivationFunction=TANH, **fields)


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.sampled(11)
def test_a_sequence(dtype, features, agrees):
    time_major = len(features) % 2 == 0
    shape = (3, BATCH, DEPTH) if time_major else (BATCH, 3, DEPTH)
    m = Recurrent(dtype)
    lstm(m, "UNIDIRECTIONAL_SEQUENCE_LSTM", shape, features, timeMajor=time_major)
    agrees(m, *m.calls(shape))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_step(dtype, agrees):
    lstm(m := Recurrent(dtype), "LSTM", (BATCH, DEPTH), "peephole norm projection")
    agrees(m, *m.calls((BATCH, DEPTH)))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_the_basic_kernel(dtype, agrees):
    """LiteRT's optimized product rounds a gate's sum once; its reference, like ours, twice."""
    m, codes, cell = Recurrent(dtype), ("uint8", 1 / 128, 128), ("int16", 2**-11)
    inputs = [
        m.input((BATCH, DEPTH), *m.element(*codes)),
        m.state((BATCH, UNITS), *codes),
        m.weights((4 * UNITS, DEPTH + UNITS), "uint8", 0.005, 120),
        m.weights((4 * UNITS,), "int32", 0.005 / 128),
        m.state((BATCH, UNITS), *cell),
    ]
    results = [m.tensor([], *m.element(*kind)) for kind in (codes, cell, codes, cell)]
    m.operator("LSTM", inputs, results, "LSTM", kernelType=1, fusedActivationFunction=TANH)
    m.graph.outputs = results[:2]
    agrees(m, *m.calls((BATCH, DEPTH)), close=partial(assert_close, steps=1))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_svdf(dtype, agrees):
    m, rank, memory = Recurrent(dtype), 2, 3
    inputs = [
        m.input((BATCH, DEPTH), *m.element("int8", 0.01, -20)),
        m.weights((rank * UNITS, DEPTH), "int8", 0.004),
        m.weights((rank * UNITS, memory), "int16", 2e-5),
        m.weights((UNITS,), "int32", 1e-8),
        m.state((BATCH, rank * UNITS * memory), "int16", 5e-4),
    ]
    y = m.tensor([], *m.element("int8", 0.02, 5))
    m.operator("SVDF", inputs, y, "SVDF", rank=rank, fusedActivationFunction=1)
    agrees(m, *m.calls((BATCH, DEPTH)))


@pytest.mark.parametrize("time_major", [False, True])
def test_a_sequence_in_both_directions(time_major, agrees):
    m, shape = Recurrent("float32"), (3, BATCH, DEPTH) if time_major else (BATCH, 3, DEPTH)
    inputs = [m.input(shape)]
    for _ in range(2):
        sizes = [(UNITS, DEPTH)] * 4 + [(UNITS, UNITS)] * 4 + [(UNITS,)] * 7
        inputs += [*(m.weights(each, "float32", None) for each in sizes), -1, -1]
    inputs += [*(m.state((BATCH, UNITS)) for _ in range(4)), *[-1] * 9]
    outputs = [m.tensor([]) for _ in range(2 - time_major)]
    fields = {"fusedActivationFunction": TANH, "timeMajor": time_major, "mergeOutputs": time_major}
    m.operator(
        "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, "BidirectionalSequenceLSTM", **fields
    )
    agrees(m, *m.calls(shape))


def rnn_inputs(m):
    sizes = (UNITS, DEPTH), (UNITS, UNITS), (UNITS,)
    return [*(m.weights(each, "float32", None) for each in sizes), m.state((BATCH, UNITS))]


@pytest.mark.parametrize(
    ("name", "options", "shape", "activation"),
    [
        ("RNN", "RNN", (BATCH, DEPTH), 0),
        ("RNN", "RNN", (BATCH, DEPTH), 2),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", (BATCH, 3, DEPTH), 3),
    ],
)
def test_an_rnn(name, options, shape, activation, agrees):
    m = Recurrent("float32")
    inputs = [m.input(shape), *rnn_inputs(m)]
    m.operator(name, inputs, m.tensor([]), options, fusedActivationFunction=activation)
    agrees(m, *m.calls(shape))


def test_an_rnn_in_both_directions(agrees):
    m, shape = Recurrent("float32"), (3, BATCH, DEPTH)
    inputs = [m.input(shape), *rnn_inputs(m), *rnn_inputs(m), -1, -1, -1]
    fields = {"fusedActivationFunction": TANH, "timeMajor": True, "mergeOutputs": True}
    name, options = "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN"
    m.operator(name, inputs, m.tensor([]), options, **fields)
    agrees(m, *m.calls(shape))
