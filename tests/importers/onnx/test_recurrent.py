import numpy as np
import pytest

import layerfold as lf
from tests.support.networks import assert_close
from tests.support.onnx import Graph, check_at, imported, layers, opened

CURVES = {
    "activations": ["Sigmoid", "Elu", "ScaledTanh", "Sigmoid", "LeakyRelu", "Affine"],
    "activation_alpha": [0.9, 0.8, 0.1, 0.7],
    "activation_beta": [0.6, 0.05],
}
CELLS = [
    ("LSTM", 4, 37, {"clip": 2.0}),
    ("LSTM", 4, 5, CURVES),
    ("GRU", 3, 70, {}),
    ("GRU", 3, 16, {"linear_before_reset": 1}),
    ("RNN", 1, 150, {}),
]


def sequences(g, sizes):
    for steps, batch in sizes:
        lengths = g.random.integers(0, steps + 1, batch).astype(np.int32)
        lengths[0] = steps
        yield {"x0": g.noise(steps, batch, 6), "x1": lengths}


@pytest.mark.parametrize(
    ("known", "options"), [(True, {"threads": 2}), (False, {}), (True, {"kernels": False})]
)
def test_one_compilation_serves_any_steps_and_batch(known, options):
    g, outputs = Graph(), []
    x, lengths = g.input(3, 2, 6), g.input(data=np.int32([3, 1]))
    for operator, gates, units, fields in CELLS if known and "threads" in options else CELLS[1:3]:
        rows, both = gates * units, "activations" in fields
        count, direction = (2, "bidirectional") if both else (1, "reverse")
        r = g.noise(count, rows, units) / np.float32(2 * units**0.5)
        outputs += getattr(g, operator)(
            *(x, g.noise(count, rows, 6) / 3, r if known else g.input(data=r)),
            *(g.noise(count, 2 * rows) / 3, lengths),
            hidden_size=units,
            direction=direction,
            outputs=2 + (gates == 4),
            **fields,
        )
    model = opened(g.model(outputs), x0=("steps", "items"), x1=("items",))
    feeds = [g.feed | each for each in sequences(g, [(1, 1), (9, 6), (4, 11)])]
    session, network = check_at(model, feeds, **options)
    assert "while_loop" not in layers(network)
    for steps, batch in (0, 2), (2, 0):
        feed = g.feed | {"x0": g.noise(steps, batch, 6), "x1": np.zeros(batch, np.int32)}
        for ours, theirs in zip(session.run(feed), lf.evaluate(network, feed), strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_a_fixed_size_of_zero(steps, batch):
    g = Graph()
    given = (
        g.input(steps, batch, 6),
        g.noise(1, 9, 6),
        g.noise(1, 9, 3),
        "",
        "",
        g.input(1, batch, 3),
    )
    network = imported(g.model(g.GRU(*given, hidden_size=3, outputs=2)))
    for y, h in lf.Session(lf.compile(network)).run(g.feed), lf.evaluate(network, g.feed):
        assert y.shape == (steps, 1, batch, 3)
        assert_close(h, g.feed["x1"])


@pytest.mark.parametrize("channels", [(), (20,)])
def test_a_dynamically_quantized_lstm_rounds_each_state(channels):
    g = Graph()
    x, lengths = g.input(3, 2, 6), g.input(data=np.int32([3, 1]))
    w, r = (g.random.integers(-60, 60, (2, depth, 20)).astype(np.int8) for depth in (6, 5))
    scales = g.random.uniform(0.005, 0.02, (2, *channels)), np.zeros((2, *channels), np.int8)
    outputs = g.DynamicQuantizeLSTM(
        *(x, w, r, g.noise(2, 40), lengths, "", "", "", *scales, *scales),
        domain="com.microsoft",
        hidden_size=5,
        direction="bidirectional",
        outputs=3,
    )
    model = opened(g.model(outputs), x0=("steps", "items"), x1=("items",))
    check_at(model, sequences(g, [(7, 1), (5, 3)]))
