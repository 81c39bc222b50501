"""Constants, sizes, and the layers that only check or mark a value."""

import numpy as np

from layerfold.dialect import Assertion, Constant, DefineSize, Iota, Marker, Sizes, TruePlaces
from layerfold.dialect.types import INT64
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write


@write.register
def constant(op: Constant, graph: Graph) -> Edge:
    return graph.constant(op.value, op.name)


@write.register
def marker(op: Marker | Assertion, graph: Graph, x: Edge) -> Edge:
    return x


@write.register
def sizes(op: Sizes, graph: Graph) -> Edge:
    values = graph.sizes(op.values)
    return values if len(op.shape) == 1 else values.reshaped(op.shape)


@write.register
def iota(op: Iota, graph: Graph) -> Edge:
    return graph.counting(op.count).cast(op.result.type.dtype)


@write.register
def define_size(op: DefineSize, graph: Graph, x: Edge) -> Edge:
    """As the axis of an empty tensor, the size is checked, and is one size wherever it is used."""
    shape = graph.joined([x.cast(INT64).reshaped((1,)), graph.sizes([0])], 0)
    graph.measure(shape.apply("ConstantOfShape"), (op.size, 0))
    return x


@write.register
def true_places(op: TruePlaces, graph: Graph, x: Edge) -> list[Edge]:
    places = x.apply("NonZero", dtype=INT64).apply("Squeeze", [0])
    zeros = graph.node("Expand", np.int64(0), op.input.shape)
    return [
        graph.joined([places, zeros], 0).apply("Slice", [0], op.input.shape),
        places.apply("Size"),
    ]
