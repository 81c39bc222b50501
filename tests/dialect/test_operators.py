"""`-x`, `x @ y` and `x[...]` on values mean what they do on arrays."""

import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import layerfold as lf


def counting(shape, dtype="float32"):
    return np.arange(math.prod(shape)).astype(dtype).reshape(shape)


def random_index(random, shape):
    """Entries of every kind, which fit `shape` and broadcast against each other."""
    picked = random.integers(0, 4, random.integers(1, 3)).tolist()

    def entry(size):
        kind = random.integers(5) if size else 0
        if kind < 2:
            ends = (random.choice([None, *range(-7, 8), 2**70, -(2**70)]) for _ in range(2))
            return slice(*ends, random.choice([None, 1, 2, 3, -1, -2, 2**70]))
        if kind == 2:
            return random.choice([int, np.int8], 1)[0](random.integers(-size, size))
        own = [n if random.random() < 0.7 else 1 for n in picked[random.integers(len(picked)) :]]
        return random.integers(-size, size, own, random.choice(["int8", "int32", "int64"]))

    entries = list(map(entry, shape))
    first, last = sorted(random.integers(len(shape) + 1, size=2))
    entries = [entries, entries[:last], [*entries[:first], ..., *entries[last:]]][
        random.integers(3)
    ]
    for _ in range(random.integers(3)):
        entries.insert(random.integers(len(entries) + 1), None)
    return tuple(entries)


def random_case(seed):
    """Some axes are open, some arrays arrive as inputs, and some tensors are quantized."""
    random, network = np.random.default_rng(seed), lf.Network()
    shape = random.choice([0, 1, 2, 3, 4, 4, 5, 5], random.integers(5)).tolist()
    declared = [f"n{axis}" if random.random() < 0.3 else n for axis, n in enumerate(shape)]
    quantization = lf.Quantization(0.5, 3) if random.random() < 0.3 else None
    inputs = {"x": counting(shape, "int16" if quantization else "float32")}
    x = network.input("x", lf.TensorType(declared, inputs["x"].dtype, quantization))

    def ours(place, entry):
        if not isinstance(entry, np.ndarray | np.generic) or random.random() < 0.5:
            return entry
        inputs[name := f"i{place}"] = np.asarray(entry)
        return network.input(name, lf.TensorType(entry.shape, entry.dtype))

    index = random_index(random, shape)
    network.output("y", y := x[*map(ours, range(len(index)), index)])
    assert y.type.quantization == quantization
    return network, inputs, np.asarray(inputs["x"][index])


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_indexing_is_numpys(seed):
    network, inputs, wanted = random_case(seed)
    np.testing.assert_array_equal(lf.evaluate(network, inputs)[0], wanted, strict=True)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(60))
def test_compiled_indexing_is_numpys(seed):
    network, inputs, wanted = random_case(seed)
    (y,) = lf.Session(lf.compile(network)).run(inputs)
    np.testing.assert_array_equal(y, wanted, strict=True)


def computed(function, *given):
    network = lf.Network()
    values = (network.input(f"x{i}", lf.TensorType(x.shape, x.dtype)) for i, x in enumerate(given))
    network.output("y", function(*values))
    return lf.evaluate(network, given)[0]


MASK = counting((2, 3)) % 2 == 0


@pytest.mark.parametrize(
    "index", [MASK, (MASK, 1), (..., [True, False] * 2), ([1, 0], MASK[0]), [], (0, range(2)), ()]
)
def test_masks_and_lists(index):
    x = counting((2, 3, 4))
    np.testing.assert_array_equal(computed(lambda x: x[index], x), x[index], strict=True)


def test_an_open_size_is_an_index_too():
    network = lf.Network()
    x = network.input("x", lf.TensorType(("n", 2)))
    n = x.shape[0]
    network.add_outputs({"half": x[: n // 2], "middle": x[n // 2], "third": x[2]})
    array = counting((5, 2))
    for y, wanted in zip(lf.evaluate(network, [array]), (array[:2], *array[[2, 2]]), strict=True):
        np.testing.assert_array_equal(y, wanted, strict=True)
    with pytest.raises(lf.InputError, match=r"\bn\b"):
        lf.evaluate(network, [array[:2]])


@pytest.mark.parametrize("index", [1, (0, 2), np.s_[:, ::-2], np.s_[None, 1, [2, 0]], np.s_[:, :0]])
def test_a_constants_scales_follow_its_channels(index):
    network, quantization = lf.Network(), lf.Quantization([1, 2, 4], [0, 1, 2], axis=1)
    tensor = lf.Tensor(counting((2, 3, 4), "int8"), lf.TensorType((2, 3, 4), "int8", quantization))
    network.output("y", network.dequantize(network.constant(tensor)[index]))
    np.testing.assert_array_equal(lf.evaluate(network, [])[0], tensor.dequantize()[index])


@pytest.mark.parametrize(
    ("subscript", "message"),
    [
        (lambda x: x[2], "index 2 is outside an axis of 2"),
        (lambda x: x[1:, [0, -4]], "index -4 is outside an axis of 3"),
        (lambda x: x[0, 0, 0, 0], "it has 3 axes, and the index is for 4"),
        (lambda x: x[..., ...], "only one"),
        (lambda x: x[::0], "step cannot be 0"),
        (lambda x: x[:x], "integers or open sizes, not a Value"),
        (lambda x: x[0.5], "not float"),
        (lambda x: x[True], "not bool"),
        (lambda x: x["n"], "not str"),
        (lambda x: x[[x]], "not an array of object"),
        (lambda x: x[[[0], [0, 1]]], "differ in length"),
        (lambda x: x[x], "must be integers"),
        (lambda x: x[x.network.input("m", lf.TensorType((2,), bool))], "use `select`"),
        (lambda x: x[[True]], "does not fit"),
        (lambda x: x[[0, 1], [0, 1, 2], 1:], "do not broadcast"),
        (lambda x: x @ 2, "cannot multiply"),
        (lambda x: np.ones(2) @ x, "rows of 2 cannot meet columns of 3"),
    ],
)
def test_a_slip_is_named_and_leaves_no_layer(subscript, message):
    network = lf.Network()
    with pytest.raises(lf.NetworkError, match=message):
        subscript(network.input("x", lf.TensorType((2, 3, 4))))
    assert not network.ops


def test_a_value_is_not_a_sequence():
    network = lf.Network()
    x = network.input("x", lf.TensorType(("n",)))
    for use in list, lambda x: 1 in x:
        with pytest.raises(TypeError, match="iterable"):
            use(x)
    assert not network.ops


@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=3))
def test_products_and_negation_are_numpys(shapes):
    a, b = map(counting, shapes.input_shapes)
    for function in lambda x, y: -x @ y, lambda x, _: -(x @ b), lambda _, y: a @ -y:
        np.testing.assert_array_equal(computed(function, a, b), np.asarray(-a @ b), strict=True)
