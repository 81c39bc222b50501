import numpy as np
import pytest
from hypothesis import given, strategies as st

import layerfold as lf

scales = st.floats(2.0**-149, float(np.finfo(np.float32).max), width=32)


@st.composite
def quantized_types(draw):
    shape = draw(st.lists(st.integers(1, 4), max_size=6))
    dtype = draw(st.sampled_from(["int8", "uint8"]))
    axis = draw(st.sampled_from([None, *range(len(shape))]))
    count = 1 if axis is None else shape[axis]
    points = st.integers(*lf.TensorType((), dtype).limits)
    pairs = draw(st.lists(st.tuples(scales, points), min_size=count, max_size=count))
    return lf.TensorType(shape, dtype, lf.Quantization(*zip(*pairs, strict=True), axis))


@given(quantized_types())
def test_a_type_survives_text_and_bytecode(type):
    network = lf.Network()
    network.output("y", network.input("x", type))
    for stored in network.text(), network.bytecode():
        assert lf.Network.parse(stored).outputs["y"].type == type


def test_permuting_moves_the_quantized_axis():
    type = lf.TensorType((2, 3, 4), "int8", lf.Quantization([1, 2, 3], axis=1))
    moved = type.permuted((1, 2, 0))
    assert (moved.shape, moved.axis, moved.scales.shape) == ((3, 4, 2), 0, (3, 1, 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lf.Quantization(0), "positive and finite"),
        (lambda: lf.Quantization(float("nan")), "positive and finite"),
        (lambda: lf.Quantization(1e60), "positive and finite"),
        (lambda: lf.Quantization("x"), "must be a number"),
        (lambda: lf.Quantization(1, 0.5), "must be an integer"),
        (lambda: lf.Quantization([1, 2]), "need an axis"),
        (lambda: lf.Quantization([1, 2], [0, 0, 0], 0), "one for each scale"),
        (lambda: lf.TensorType((2, -1)), "negative size"),
        (lambda: lf.TensorType((2.5,)), "shape of integers"),
        (lambda: lf.TensorType((2**20, 2**20)), "too large"),
        (lambda: lf.TensorType((2,), "float64"), "not float64"),
        (lambda: lf.TensorType((2,), "float32", lf.Quantization(1)), "cannot be quantized"),
        (lambda: lf.TensorType((2,), "uint8", lf.Quantization(1, -1)), "outside uint8"),
        (lambda: lf.TensorType((3,), "int8", lf.Quantization([1, 2], axis=0)), "do not fit"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(lf.NetworkError, match=message):
        make()
