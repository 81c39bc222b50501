"""Gathers and scatters. ONNX has no lenient ones, so an index out of range is replaced first."""

import numpy as np

from layerfold.dialect import Gather, GatherNd, Indexing, ScatterNd, Value, constant_value, rule
from layerfold.dialect.types import BOOL, INT64, UINT8
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.numerics.quantization import filling

_REDUCTIONS = {"add": "add", "sub": "add", "mul": "mul", "maximum": "max", "minimum": "min"}


def _may_stray(op: Indexing) -> bool:
    known = constant_value(op.indices)
    return op.bounds == "lenient" and (op.is_open or known is None or not op.inside(known).all())


def _inside(op: Indexing, indices: Edge) -> Edge:
    """For each index or, with an axis of 1 in its place, for each row of subscripts."""
    graph, extents = indices.graph, op.extents
    sizes = graph.size(extents[0]) if len(extents) == 1 else graph.sizes(extents)
    inside = (indices >= 0 - sizes) & (indices < sizes)
    return inside.cast(UINT8).apply("ReduceMin", [-1]).cast(BOOL) if extents[1:] else inside


@rule
def gather_just_after_the_batch(op: Gather) -> Value | None:
    """gather(x, i, axis, batch) -> transpose(gather(transpose(x), i, batch, batch))."""
    network, batch, axis = op.network, op.batch_dims, op.input.type.normalize(op.axis)
    if batch in (0, axis):
        return None
    order = list(range(op.input.rank))
    order.insert(batch, order.pop(axis))
    y = network.rebuild(op, input=network.transpose(op.input, order), axis=batch).result
    picked, end = range(batch, op.indices.rank), op.indices.rank + axis - batch
    order = [*range(batch), *range(picked.stop, end), *picked, *range(end, y.rank)]
    return network.transpose(y, order)


@write.register
def gather(op: Gather, graph: Graph, x: Edge, indices: Edge) -> Edge:
    axis, inside = op.input.type.normalize(op.axis), None
    if _may_stray(op):
        inside = _inside(op, indices := indices.cast(INT64))
        indices = inside.where(indices, 0)
    if op.batch_dims:
        y = x.apply("GatherND", indices.cast(INT64).apply("Unsqueeze", [-1]), batch_dims=axis)
    else:
        y = x.apply("Gather", indices, axis=axis)
    if inside and (after := op.input.rank - axis - 1):
        inside = inside.apply("Unsqueeze", list(range(-after, 0)))
    return inside.where(y, x.like(filling(0, op.result.type))) if inside else y


@write.register
def gather_nd(op: GatherNd, graph: Graph, x: Edge, indices: Edge) -> Edge:
    indices = indices.cast(INT64)
    if not _may_stray(op):
        return x.apply("GatherND", indices)
    inside, leading = _inside(op, indices), op.indices.shape[:-1]
    y = x.apply("GatherND", inside.where(indices, 0))
    inside = inside.reshaped((*leading, *[1] * (op.result.rank - len(leading))))
    return inside.where(y, x.like(filling(0, op.result.type)))


@write.register
def scatter_nd(op: ScatterNd, graph: Graph, indices: Edge, updates: Edge, x: Edge) -> Edge:
    indices, dtype, shape = indices.cast(INT64), x.dtype, op.result.shape
    if dtype == BOOL and op.function != "update":
        x, updates = x.cast(UINT8), updates.cast(UINT8)
    updates = updates.apply("Neg") if op.function == "sub" else updates
    if strays := _may_stray(op):  # Those go to one more row, which is cut off again.
        own = (indices < 0).where(indices + graph.sizes(op.extents), indices)
        spare = graph.sizes([shape[0], *[0] * (len(op.extents) - 1)])
        indices = _inside(op, indices).where(own, spare)
        x = graph.joined([x, x.like(np.zeros(())).apply("Expand", (1, *shape[1:]))], 0)
    y = x.apply("ScatterND", indices, updates, reduction=_REDUCTIONS.get(op.function))
    return (y.apply("Slice", [0], [-1], [0]) if strays else y).cast(dtype)


RULES = (gather_just_after_the_batch,)
