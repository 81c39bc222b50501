"""Blockwise and 4-bit weights for floats mean what the schema says, and stay packed."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import layerfold as lf
from layerfold.numerics.codes import packed_codes
from tests.support.networks import Cases, assert_close
from tests.support.tflite import Graph, litert, outputs

CODES = np.random.default_rng(0).integers(-8, 8, (4, 64))
SCALES = np.float16(np.random.default_rng(1).uniform(0.01, 0.1, (4, 2)))
X = Cases(2).data((3, 64))


def weights(graph, scales=SCALES, points=None, **details):
    fields = {"type": schema.TensorType.INT4, "shape": [4, 64]}
    tensor = graph.constant(packed_codes(CODES & 15, 4), 1.0, **fields)
    places = graph.constant(scales), -1 if points is None else graph.constant(points)
    quantization = graph.graph.tensors[tensor].quantization
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = schema.BlockwiseQuantizationT(*places, **{"blockSize": 32} | details)
    return tensor


def dense(graph, tensor, **options):
    inputs = [graph.input(X.shape), tensor, -1]
    graph.operator("FULLY_CONNECTED", inputs, graph.tensor([3, 4]), "FullyConnected", **options)
    return graph


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_product_is_within_the_rounding_of_literts(is_asked, tmp_path):
    graph = Graph()
    path = dense(graph, weights(graph), asymmetricQuantizeInputs=is_asked).save(
        tmp_path / "m.tflite"
    )
    network, (theirs,) = lf.load(path), outputs(litert(path, [X]))
    (ours,) = lf.evaluate(network, [X])
    assert network.ops[-1].quantizes_input == is_asked
    assert_close(ours, np.float32(X @ (CODES * SCALES.astype(float).repeat(32, 1)).T))
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def test_a_scale_for_each_channel(tmp_path):
    graph, fields = Graph(), {"type": schema.TensorType.INT4, "shape": [4, 64]}
    tensor = graph.constant(packed_codes(CODES & 15, 4), SCALES[:, 0], **fields)
    network = lf.load(dense(graph, tensor).save(tmp_path / "m.tflite"))
    assert network.ops[-1].codes.type.bytes == 128
    assert_close(
        lf.evaluate(network, [X])[0], np.float32(X @ (CODES * SCALES[:, :1].astype(float)).T)
    )


def test_a_lookup_with_zero_points(tmp_path):
    graph, points = Graph(), np.int32(CODES[:, :2])
    inputs = [graph.input([2], "int32"), weights(graph, points=points, blockShape=[1, 32])]
    graph.operator("EMBEDDING_LOOKUP", inputs, graph.tensor([2, 64]))
    (rows,) = lf.evaluate(lf.load(graph.save(tmp_path / "m.tflite")), [np.int32([3, 1])])
    table = (CODES - points.repeat(32, 1)) * SCALES.astype(float).repeat(32, 1)
    assert_close(rows, np.float32(table[[3, 1]]))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scales": SCALES[:3]}, r"need \(4, 2\) scales, but it has 6"),
        ({"points": np.zeros(4, np.int32)}, "zero points, but it has 4"),
        ({"points": np.full(8, 99, np.int32)}, "zero points that are not codes"),
        ({"blockSize": 0}, "block size must be positive"),
        ({"blockShape": [2, 32]}, "blockwise quantization along several axes"),
    ],
)
def test_blocks_that_do_not_fit(fields, cause, tmp_path):
    graph = Graph()
    with pytest.raises(lf.LayerfoldError, match=cause):
        lf.load(dense(graph, weights(graph, **fields)).save(tmp_path / "m.tflite"))


def test_another_operator_does_not_ignore_the_blocks(tmp_path):
    graph = Graph()
    graph.operator("BATCH_MATMUL", [graph.input((3, 4)), weights(graph)], graph.tensor([3, 64]))
    with pytest.raises(lf.UnsupportedError, match="BATCH_MATMUL with blockwise quantization"):
        lf.load(graph.save(tmp_path / "m.tflite"))
