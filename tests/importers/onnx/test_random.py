"""Random operators. ONNX leaves their numbers open, so these test what can be said of them."""

import subprocess
from importlib.resources import files

import numpy as np
import onnx
import pytest

import layerfold as lf
from layerfold.numerics.random import threefry
from tests.support.networks import assert_close
from tests.support.onnx import Graph, imported, onnx_runtime


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {text}')


NOISE = parsed("""
    noise(float[N] x) => (float[N] a, float[N] b, float[N] c, float[N] own) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        c = RandomNormalLike(x)
        own = RandomUniformLike <seed = 3.0> (x)
    }
""")


def test_threefry_gives_its_published_answer():
    words = list(np.uint32([[0x13198A2E], [0x03707344], [0x243F6A88], [0x85A308D3]]))
    assert np.ravel(threefry(words[:2], words[2:])).tolist() == [0xC4923A9C, 0x483DF7A0]


def test_the_distributions_are_those_of_onnx_runtime():
    g, count = Graph(), 20_000
    x = g.input(data=np.full(count, 0.3, np.float32))
    logits = g.input(data=np.float32([[0, -np.inf, 1, 2]]))
    outputs = [
        g.RandomNormal(shape=[count], mean=2.0, scale=0.5, seed=1.0),
        g.RandomNormalLike(x, seed=2.0),
        g.RandomUniform(shape=[2, count // 2], low=-1.0, high=0.5, seed=3.0),
        g.RandomUniformLike(x, seed=4.0),
        g.Multinomial(logits, sample_size=count, seed=5.0),
    ]
    expected = onnx_runtime(g.model(outputs)).run(None, g.feed)
    *found, flips = lf.evaluate(imported(g.model([*outputs, g.Bernoulli(x)])), g.feed, seed=0)
    shares = np.linspace(0.05, 0.95, 10)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(
            np.quantile(ours, shares), np.quantile(theirs, shares), atol=0.07
        )
    assert set(flips) == {0, 1}
    assert flips.mean() == pytest.approx(0.3, abs=0.015)


@pytest.mark.parametrize("size", [37, "n"])
def test_a_seed_gives_one_stream_in_the_reference_and_in_a_session(size, tmp_path):
    network, x, state = lf.load(NOISE, {"x": [size]}), [np.zeros(37, np.float32)], {}
    lf.compile(network, cache=False).save(path := tmp_path / "noise.lfm")
    session = lf.Session(path, seed=5)
    assert [each.name for each in session.inputs] == ["x"]
    first, second = calls = [session.run(x) for _ in range(2)]
    for call in calls:
        expected = lf.evaluate(network, x, state=state, seed=5)
        np.testing.assert_array_equal(call[:2], expected[:2])
        assert_close(np.array(call), np.array(expected))
    assert len({each.tobytes() for each in first + second}) == 8
    session.reset()
    np.testing.assert_array_equal(session.run(x), first)
    for other in lf.Session(path, seed=6).run(x), lf.Session(path).run(x):
        assert list(map(np.array_equal, other, first)) == [False, False, False, True]
    assert not np.array_equal(lf.Session(path).run(x), lf.Session(path).run(x))
    np.testing.assert_array_equal(
        lf.evaluate(lf.optimize(network, check=True), x, seed=5)[1], first[1]
    )


def test_each_turn_of_a_loop_draws_anew():
    def subgraph(build):
        network = lf.Network()
        inputs = network.add_inputs({"i": lf.TensorType((), "int32"), "x": lf.TensorType((4,))})
        network.add_outputs({str(i): y for i, y in enumerate(build(network, *inputs))})
        return network

    def twice(body):
        going = subgraph(lambda n, i, x: [n.comparison(i, i.like(2), "less")])
        return lambda n, i, x: [i + 1, n.while_loop([i.like(0), x], going, subgraph(body))[1]]

    def shift(n, i, x):
        return [i + 1, n.concat([n.slice(x, (1,), (3,)), n.random((1,))], 0)]

    def branch(n, i, x):
        is_taken = n.comparison(i, i.like(0), "greater_equal")
        return n.conditional(is_taken, [i, x], subgraph(shift), subgraph(lambda n, *same: same))

    network, inputs = subgraph(twice(twice(branch))), [np.int32(0), np.zeros(4, np.float32)]
    _, numbers = lf.Session(lf.compile(network, cache=False), seed=1).run(inputs)
    assert len({0, *numbers}) == 5
    np.testing.assert_array_equal(numbers, lf.evaluate(network, inputs, seed=1)[1])


def test_a_bare_module_has_the_seed_0(tmp_path):
    model = parsed("noise() => (float[3] y) { y = RandomUniform <shape = [3]> () }")
    lf.export(model, tmp_path / "noise.vmfb")
    tool = files("iree._runtime_libs") / "iree-run-module"
    flags = ["--module=noise.vmfb", "--device=local-sync", "--function=main", "--output=@y.npy"]
    subprocess.run([tool, *flags], cwd=tmp_path, check=True, capture_output=True)
    expected = lf.evaluate(lf.load(model), [], seed=0)
    np.testing.assert_array_equal([np.load(tmp_path / "y.npy")], expected)


@pytest.mark.parametrize("seed", [-1, 0.5, "1"])
def test_a_seed_is_a_whole_number(seed):
    with pytest.raises(lf.InputError, match="a seed must be a whole number"):
        lf.evaluate(lf.load(NOISE), [np.zeros(1, np.float32)], seed=seed)
