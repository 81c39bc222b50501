"""Operators that are made of several layers which index, count and select, against LiteRT."""

import numpy as np
import pytest

from tests.support.tflite import Graph

SEGMENTS = (
    "UNSORTED_SEGMENT_SUM",
    "UNSORTED_SEGMENT_PROD",
    "UNSORTED_SEGMENT_MAX",
    "UNSORTED_SEGMENT_MIN",
)


def noise(*shape, dtype="float32"):
    return (np.random.default_rng(shape).standard_normal(shape) * 4).astype(dtype)


@pytest.fixture
def check(agrees):
    """Arrays are inputs, and lists are constants."""

    def run(name, given, options=None, results=None, **fields):
        graph, arrays = Graph(), [x for x in given if not isinstance(x, list)]
        inputs = [
            graph.integers(x) if isinstance(x, list) else graph.input(x.shape, x.dtype)
            for x in given
        ]
        outputs = [graph.tensor([1], dtype) for dtype in results or [arrays[0].dtype]]
        graph.operator(name, inputs, outputs, options, **fields)
        agrees(graph, list(map(np.asarray, arrays)))

    return run


@pytest.mark.parametrize(("dtype", "flags"), [("float32", (0, 0)), ("int32", (1, 1))])
def test_cumulative_sum(check, dtype, flags):
    fields = dict(zip(("exclusive", "reverse"), flags, strict=True))
    check("CUMSUM", [noise(2, 5, 3, dtype=dtype), [-2]], "Cumsum", **fields)


def test_reverse_sequence(check):
    given = [noise(4, 2, 3), np.int32([4, 0, 2])]
    check("REVERSE_SEQUENCE", given, "ReverseSequence", seqDim=0, batchDim=2)


def test_matrix_diag(check):
    check("MATRIX_DIAG", [noise(2, 3)])


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 4, 3)])
def test_matrix_set_diag(check, shape):
    check("MATRIX_SET_DIAG", [noise(*shape, dtype="int32"), noise(2, 3, dtype="int32")])


@pytest.mark.parametrize("ids", [[0, 0, 1, 2], np.int32([0, 1, 1, 1])])
def test_segment_sum(check, ids):
    check("SEGMENT_SUM", [noise(4, 3), ids])


@pytest.mark.parametrize("name", SEGMENTS)
def test_unsorted_segments_with_one_that_is_empty_and_a_row_in_none(check, name):
    dtype = "int32" if name.endswith("MIN") else "float32"
    check(name, [noise(2, 2, 3, dtype=dtype), np.int32([[2, -1], [0, 2]]), [4]])


@pytest.mark.parametrize(
    ("indices", "shape", "values"),
    [([[0, 1], [2, 0]], [3, 2], [5, 6]), ([1, 3], [5], 7), (2, [3], 7)],
)
def test_sparse_to_dense(check, indices, shape, values):
    given = [np.int32(indices), shape, np.float32(values), np.float32(-1)]
    check("SPARSE_TO_DENSE", given, "SparseToDense", ["float32"])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_bucketize(check, dtype):
    x = np.array([[-5, 0, 1], [2, 3, 9]], dtype)
    check("BUCKETIZE", [x], "Bucketize", ["int32"], boundaries=[0, 1.5, 3])


def test_unique(check):
    check("UNIQUE", [np.float32([3, 1, 3, 2, 1])], "Unique", ["float32", "int64"], idxOutType=4)


def test_hashtable_lookup(check):
    given = [np.int32([7, 4, -2]), [-2, 3, 7], noise(3, 2)]
    check("HASHTABLE_LOOKUP", given, results=["float32", "uint8"])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_right_shift(check, dtype):
    most = np.iinfo(dtype).bits - 1
    check(
        "RIGHT_SHIFT", [np.array([-77, 100, -5, 9]).astype(dtype), np.array([2, 0, most, 3], dtype)]
    )


def test_dilate(check):
    check("DILATE", [noise(2, 3, 2), [3, 1, 2], np.float32(9)])


@pytest.mark.parametrize(("low", "high", "bits"), [(-3.1, 5, 8), (0.5, 6, 4)])
def test_fake_quant(check, low, high, bits):
    check("FAKE_QUANT", [noise(40)], "FakeQuant", min=low, max=high, numBits=bits)


@pytest.mark.parametrize(
    "name", ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]
)
def test_stablehlo_arithmetic(check, name):
    check(name, [noise(2, 3), noise(3, 2).T.copy()])


def test_atan2_in_each_quadrant_and_on_the_axes(check):
    check("ATAN2", np.meshgrid(*[np.float32([-np.inf, -2, -0.0, 0, 0.5, 2, np.inf])] * 2))
