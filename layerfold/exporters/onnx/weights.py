"""Operands in the order of axes that an operator wants, with weights stored that way."""

import ml_dtypes
import numpy as np

from layerfold.dialect import (
    BlockwiseDequantize,
    Cast,
    Constant,
    Dequantize,
    Permutation,
    Value,
    constant_value,
)
from layerfold.dialect.axes import Order, composed
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.exporters.onnx.quantization import dequantized
from layerfold.numerics.codes import unpacked_codes


def permuted(graph: Graph, x: Value, order: Order) -> Edge:
    """The transpose comes before any conversion of weights, where tools look for none."""
    if list(order) == sorted(order):
        return graph.edges[x]
    if (x, order) not in graph.permuted:
        graph.permuted[x, order] = _permuted(graph, x, order)
    return graph.permuted[x, order]


def _permuted(graph: Graph, x: Value, order: Order) -> Edge:
    match op := x.producer:
        case Constant() if x.sole_user:  # Tied weights are stored once.
            return graph.constant(op.value.transpose(order), op.name)
        case Permutation():
            return permuted(graph, op.input, composed(op.order, order))
        case Dequantize():
            return dequantized(permuted(graph, op.input, order), op.input.type.permuted(order))
        case Cast() if x.type.is_float and constant_value(op.input) is not None:
            return permuted(graph, op.input, order).cast(x.type.dtype)
        case BlockwiseDequantize():
            return _blocks(graph, op, order)
    return graph.edges[x].transposed(order)


@write.register
def permutation(op: Permutation, graph: Graph, x: Edge) -> Edge:
    return permuted(graph, op.input, op.order)


@write.register
def blockwise_dequantize(op: BlockwiseDequantize, graph: Graph, *operands: Edge) -> Edge:
    return _blocks(graph, op, tuple(range(op.codes.rank)))


def _blocks(graph: Graph, op: BlockwiseDequantize, order: Order) -> Edge:
    """Codes of 2 bits take 4. Without zero points they are signed."""
    packed = graph.edges[op.codes]
    points = constant_value(op.zero_points) if op.zero_points else None
    assert packed.data is not None
    codes, zeros = unpacked_codes(packed.data, op.bits)[..., : op.depth], None
    if points is None:
        codes = (codes - np.uint8(1 << op.bits - 1)).view(np.int8)
        dtype = np.dtype(ml_dtypes.int4 if op.bits < 8 else np.int8)
    else:
        dtype = np.dtype(ml_dtypes.uint4 if op.bits < 8 and points.max() < 16 else np.uint8)
        zeros = graph.constant(points.astype(dtype).transpose(order))
    return graph.constant(codes.astype(dtype).transpose(order), packed.stem).apply(
        "DequantizeLinear",
        permuted(graph, op.scales, order),
        zeros,
        dtype=op.result.type.dtype,
        axis=order.index(len(order) - 1),
        block_size=op.block_size,
    )
