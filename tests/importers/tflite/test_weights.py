"""Weights that are stored in less space, or that other operators make."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import layerfold as lf
from layerfold.dialect import Constant
from tests.support.networks import Cases
from tests.support.tflite import Graph

WEIGHTS = {
    "CONV_2D": ("Conv2D", (6, 3, 3, 4), 0),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2D", (1, 3, 3, 4), 3),
    "FULLY_CONNECTED": ("FullyConnected", (6, 4), 0),
}
IMAGE = Cases(0).data((1, 5, 5, 4))


def layer(graph, name, weights):
    options, shape, axis = WEIGHTS[name]
    inputs = [graph.input(IMAGE.shape), weights, graph.constant(np.ones(shape[axis], "f"))]
    strides = {"strideH": 1, "strideW": 1} if "CONV" in name else {}
    graph.operator(name, inputs, graph.tensor([]), options, **strides)
    return graph


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_that_other_operators_make_become_constants(name, agrees):
    graph, shape = Graph(), WEIGHTS[name][1]
    stored = graph.constant(Cases(1).data(shape[::-1], "float16"))
    weights = graph.operator("DEQUANTIZE", [stored], graph.tensor([]))
    order = graph.integers(range(len(shape))[::-1])
    weights = graph.operator("TRANSPOSE", [weights, order], graph.tensor([]))
    weights = graph.operator(
        "MUL", [weights, graph.constant(np.float32(2))], graph.tensor([]), "Mul"
    )
    network = agrees(layer(graph, name, weights), [IMAGE])
    assert isinstance(lf.optimize(network).ops[-1].weights.producer, Constant)


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_that_the_caller_gives(name, agrees):
    graph, shape = Graph(), WEIGHTS[name][1]
    agrees(layer(graph, name, graph.input(shape)), [Cases(1).data(shape), IMAGE])


@pytest.mark.parametrize("name", WEIGHTS)
def test_dynamic_range_weights(name, agrees):
    """LiteRT rounds the activations to 8 bits for these, and we do not."""

    def close(ours, theirs):
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)

    graph, (_, shape, axis) = Graph(), WEIGHTS[name]
    scales = np.linspace(0.01, 0.02, shape[axis])
    weights = graph.constant(Cases(1).data(shape, "int8") | 1, scales, 0, axis)
    network = agrees(layer(graph, name, weights), [IMAGE], close=close)
    assert lf.optimize(network).ops[-1].weights.type.dtype == "int8"


def test_4_bit_weights(agrees):
    graph = Graph()
    fields = {"type": schema.TensorType.INT4, "shape": [3, 4]}
    weights = graph.constant(Cases(1).data(6, "int8"), 0.1, **fields)
    inputs = [graph.input((2, 4), "int8", 0.1), weights, -1]
    graph.operator("FULLY_CONNECTED", inputs, graph.tensor([], "int8", 0.13), "FullyConnected")
    agrees(graph, [Cases(2).data((2, 4), "int8")])


def test_weights_that_are_sparse_in_blocks(agrees):
    """Of the 6x2 blocks of 1x2 weights, five are stored."""
    rows, columns = [0, 1, 1, 3, 4, 4, 5], [1, 0, 1, 0, 1]
    kind = schema.SparseIndexVector.Int32Vector
    levels = [
        schema.DimensionMetadataT(0, 6),
        schema.DimensionMetadataT(
            1, 0, kind, schema.Int32VectorT(rows), kind, schema.Int32VectorT(columns)
        ),
        schema.DimensionMetadataT(0, 2),
    ]
    graph, sparsity = Graph(), schema.SparsityParametersT([0, 1, 2], [1], levels)
    stored = graph.constant(np.arange(1, 11, dtype="f"), shape=[6, 4], sparsity=sparsity)
    weights = graph.operator("DENSIFY", [stored], graph.tensor([6, 4]))
    agrees(layer(graph, "FULLY_CONNECTED", weights), [IMAGE])
