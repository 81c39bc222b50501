"""Weights that are quantized in blocks give ONNX Runtime's answers, and stay packed."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import layerfold as lf
from layerfold.support.integers import ceil_div
from tests.support.networks import assert_close
from tests.support.onnx import Graph, imported, layers

MICROSOFT = {"domain": "com.microsoft"}
CODES = {"int4": ml_dtypes.int4, "uint4": ml_dtypes.uint4, "int8": np.int8, "uint8": np.uint8}


def codes(graph, dtype, *shape):
    limits = ml_dtypes.iinfo(CODES[dtype])
    return graph.random.integers(int(limits.min), int(limits.max) + 1, shape).astype(CODES[dtype])


def product(graph, bits=4, depth=80, points=None, scales=None, **fields):
    weights, scales = codes(graph, "uint8", 6, 3, 4 * bits), scales or (18,)
    operands = [graph.input(2, 3, depth), weights, graph.noise(*scales) / 2**bits]
    operands += "" if points is None else points, "", graph.noise(6)
    return graph.MatMulNBits(
        *operands, K=depth, N=6, bits=bits, block_size=32, **fields, **MICROSOFT
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("points", [None, "packed", "floats"])
def test_mat_mul_n_bits(bits, points):
    graph = Graph()
    forms = {
        "packed": codes(graph, "uint8", 6, ceil_div(3 * bits, 8)),
        "floats": graph.noise(6, 3) + 2,
    }
    y = product(graph, 4 if points == "floats" else bits, points=forms.get(points))
    (op,) = (x for x in graph.check(y).ops if x.mnemonic != "constant")
    assert (op.mnemonic, op.quantizes_input) == ("blockwise_fully_connected", False)


@pytest.mark.parametrize("level", [1, 4])
def test_the_input_is_rounded_only_where_the_model_asks(level):
    graph = Graph()
    network = imported(graph.model(product(graph, accuracy_level=level)))
    (exact,), (ours,) = (
        lf.evaluate(network, graph.feed),
        lf.Session(lf.compile(network)).run(graph.feed),
    )
    error = np.linalg.norm(ours - exact) / np.linalg.norm(exact)
    assert 1e-3 < error < 1e-2 if level == 4 else error < 1e-6


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scales": (17,)}, "scales need 18 elements"),
        ({"points": np.zeros(9, np.uint8)}, "zero points need 12 elements"),
        ({"points": np.zeros(12, np.float32)}, "zero points need 18 elements"),
        ({"depth": 100}, "weights need 384 elements"),
    ],
)
def test_operands_of_the_wrong_size(fields, cause):
    graph = Graph()
    with pytest.raises(lf.NetworkError, match=cause):
        imported(graph.model(product(graph, **fields)))


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("has_points", [False, True])
def test_blocks_that_are_dequantized_for_a_product_or_a_lookup(dtype, has_points):
    graph = Graph(21)

    def weights(shape, blocks, **fields):
        points = [codes(graph, dtype, *blocks)] * has_points
        operands = codes(graph, dtype, *shape), graph.noise(*blocks) / 64, *points
        return graph.DequantizeLinear(*operands, **fields)

    x, indices = graph.input(3, 21), graph.input(data=np.int64([[4, -1]]))
    outputs = [
        graph.MatMul(x, weights((21, 5), (3, 5), axis=0, block_size=7)),
        graph.Gemm(x, weights((5, 21), (5, 2), axis=1, block_size=16), transB=1),
        graph.Gather(weights((5, 21), (5, 2), axis=-1, block_size=16), indices),
        graph.Add(x, weights((3, 21), (2, 21), axis=0, block_size=2)),
    ]
    if "4" in dtype:
        outputs += (
            graph.MatMul(x, weights((21, 5), (5,), axis=1)),
            graph.MatMul(x, weights((21, 5), ())),
        )
    found = layers(graph.check(outputs, compiled=has_points and dtype == "int4"))
    assert found.count("blockwise_fully_connected") == 2 + ("4" in dtype)


@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("uint4", 4), ("uint8", 4), ("uint8", 8)])
@pytest.mark.parametrize("has_points", [False, True])
def test_gather_block_quantized(dtype, bits, has_points):
    graph, each = Graph(21), 2 if (dtype, bits) == ("uint8", 4) else 1
    operands = codes(graph, dtype, 7, 48 // each), graph.input(data=np.int64([[6, 0, -2]]))
    operands += graph.noise(7, 3), *[codes(graph, dtype, 7, ceil_div(3, each))] * has_points
    y = graph.GatherBlockQuantized(*operands, bits=bits, block_size=16, **MICROSOFT)
    assert layers(graph.check(y))[-1] == "blockwise_dequantize"


def test_four_bits_in_an_external_file(tmp_path):
    graph = Graph(21)
    w = graph.DequantizeLinear(
        codes(graph, "int4", 33, 9), graph.noise(2, 9), axis=0, block_size=32
    )
    model = graph.model(graph.MatMul(graph.input(2, 33), w))
    (expected,) = lf.evaluate(imported(model), graph.feed)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_close(lf.evaluate(lf.load(tmp_path / "m.onnx"), graph.feed)[0], expected)


def test_four_bits_are_refused_where_they_would_be_computed():
    graph = Graph(21)
    y = graph.QuantizeLinear(graph.input(4), 0.1, codes(graph, "int4"))
    with pytest.raises(lf.UnsupportedError, match="int4"):
        imported(graph.model(y))
