"""The stage `linalg`: only upstream MLIR, which plain `iree-compile` takes to the right answers."""

import numpy as np
import pytest

import layerfold as lf
from layerfold.dialect import Floor
from layerfold.lowering import lowering
from tests.lowering.portable.test_detection import crowd
from tests.support import layers, recurrent
from tests.support.linalg import Plain, operations
from tests.support.machine import CORPUS, corpus
from tests.support.networks import DTYPES, Cases, small_classifier
from tests.support.open import OpenCases, add_chains, add_images
from tests.test_layer_set import NAMES, OURS, add_layer

LAYERS = [name for name in (*NAMES, *OURS) if name != "stand_in"]
MODELS = sorted(
    f"{kind}/{path.name}" for kind in ("tflite", "onnx") for path in CORPUS.glob(f"{kind}/*.{kind}")
)


def check(cases, steps=0):
    plain = Plain(cases.network)
    operations(plain.text)
    cases.check(plain.run(cases.inputs), steps)


def test_every_layer_has_only_upstream_operations():
    cases = Cases(0)
    for name in LAYERS:
        add_layer(cases, name)
    found = set(operations(lf.emit(cases.network, "linalg")))
    named = "conv_3d_ndhwc_dhwcf", "batch_matmul", "pooling_nhwc_sum", "pooling_ndhwc_max"
    assert found >= {"scf.while", "scf.if", "tensor.concat", *(f"linalg.{x}" for x in named)}


@pytest.mark.conformance
@pytest.mark.parametrize("first", range(6))
def test_every_layer_gives_the_right_answer(first):
    cases = Cases(first)
    for name in LAYERS[first::6]:
        add_layer(cases, name)
    check(cases)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_classifier_has_named_operations(dtype):
    cases = small_classifier(dtype=dtype)
    names = "conv_2d_nhwc_fhwc{1}", "depthwise_conv_2d_nhwc_hwc{1}", "{0}matmul"
    form = ("quantized_", "_q") if cases.quantized else ("", "")
    found = set(operations(lf.emit(cases.network, "linalg")))
    assert found >= {"linalg." + name.format(*form) for name in names}
    check(cases)


@pytest.mark.conformance
@pytest.mark.parametrize("dtype", [*DTYPES, "int16"])
@pytest.mark.parametrize("seed", range(2))
def test_products_and_pools(seed, dtype):
    check(layers.add_exact_layers(layers.add_layers(Cases(seed, dtype), 1)), steps=1)


@pytest.mark.conformance
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("every", [True, False])
def test_an_lstm(dtype, every):
    cases = Cases(0, dtype)
    options = dict.fromkeys(("cifg", "peephole", "norm", "projection", "clip"), every)
    fields = recurrent.lstm_fields(cases, (4,), every, **options, constant=every)
    cases.output(cases.network.unidirectional_sequence_lstm(**fields, time_major=every))
    check(cases)


@pytest.mark.conformance
@pytest.mark.parametrize(
    ("cell", "gates", "more", "fields"),
    [
        ("rnn", 1, {}, {"clip": 0.5}),
        ("gru", 3, {}, {"backwards": True}),
        ("gru", 3, {"reset_bias": 1}, {}),
        ("lstm", 4, {"peepholes": 3}, {"backwards": True, "cell_clip": 0.7}),
        ("lstm", 4, {}, {"coupled": True, "rounds_state": True}),
    ],
)
def test_a_recurrence(cell, gates, more, fields):
    cases = Cases(0)
    x, weights = cases.input((4, 3, gates * 5)), cases.input((5, gates * 5))
    states = [cases.input((3, 5)) for _ in range(1 + (cell == "lstm"))]
    fields = fields | {name: cases.input((count * 5,)) for name, count in more.items()}
    for lengths in None, cases.feed(np.int32([2, 0, 9])):
        cases.output(cases.network.recurrence(x, weights, states, lengths, cell=cell, **fields))
    check(cases)


@pytest.mark.conformance
@pytest.mark.parametrize("decay", ["hard", "linear", "gaussian"])
def test_suppression(decay):
    cases = Cases(len(decay))
    boxes, scores, images = crowd(cases, 30, 3)
    operands = map(cases.feed, (boxes, scores, images))
    limit = {"hard": -1, "linear": 4, "gaussian": -1}[decay]
    cases.output(cases.network.soft_suppression(*operands, decay, limit, 0.25, 0.4, 0.3))
    operands = map(cases.feed, (boxes[:, 0], scores.T))
    cases.output(cases.network.non_max_suppression(*operands, 6 * len(decay), 0.25, 0.3))
    check(cases)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_sorting_and_running_sums_of_any_length(dtype):
    cases = Cases(0)
    network = cases.network
    x = network.input("x", lf.TensorType((2, "n"), dtype))
    cases.output(network.top_k(x, x.shape[1]))
    cases.output(network.cumulative_sum(x, 1, exclusive=True, reverse=True))
    cases.output(
        network.true_places(network.reshape(network.cast(x, dtype="bool"), (2 * x.shape[1],)))
    )
    run = Plain(network).run
    for length in 1, 2, 13, 64:
        cases.inputs = [cases.random.integers(-3, 4, (2, length)).astype(dtype)]
        cases.check(run(cases.inputs))


def test_a_concat_at_origins_is_not_one_along_an_axis():
    cases = Cases(0)
    parts = [cases.input((2, 3)) for _ in "ab"]
    cases.output(cases.network.concat(parts, origins=[(0, 3), (0, 0)]))
    check(cases)


@pytest.mark.conformance
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(2))
def test_open_sizes(seed, dtype):
    cases = add_images(add_chains(layers.add_layers(OpenCases(seed, dtype), 1), 3))
    plain = Plain(cases.network)
    assert any("conv_2d" in name for name in operations(plain.text))
    for sizes in (1, 1, 1), (1, 7, 18), (3, 2, 9):
        cases.check_at(sizes, plain.run, steps=1)


def test_state_lasts_until_a_reset_and_may_grow():
    network = lf.Network()
    x = network.input("x", lf.TensorType(("n", 2)))
    total = network.state("total", lf.TensorType((2,)), np.float32([1, 2]))
    network.update("total", total := total + network.reduce(x, (0,), False, "sum"))
    past = network.input("past", lf.TensorType(("p", 2)))
    network.output("present", present := network.concat([past, x], 0))
    network.output("y", present + total)
    plain = Plain(network, feedback={"present": "past"})
    session = lf.Session(lf.compile(network, feedback={"present": "past"}))
    assert "ml_program.global" in operations(plain.text)
    for _ in "ab":
        cache = np.zeros((0, 2), np.float32)
        for rows in 2, 1:
            y, cache = plain.run([given := np.full((rows, 2), rows, np.float32), cache])
            assert y.tolist() == session.run([given])[0].tolist()
        plain.reset()
        session.reset()


def test_a_lowering_to_irees_own_operations_is_named():
    @lowering
    def cloned(op: Floor, x):
        return x.emit("util.optimization_barrier", [x], x.shape, x.dtype)

    cases = Cases(0)
    cases.output(cases.network.floor(cases.input((3,)), name="mine"))
    with pytest.raises(lf.UnsupportedError, match=r'layer "mine" is lowered to util\.optim'):
        lf.emit(cases.network, "linalg", plugins=cloned)


@pytest.mark.conformance
@pytest.mark.parametrize("name", MODELS)
def test_a_real_model_parses(name):
    assert "func.return" in operations(lf.emit(corpus(name), "linalg"))
