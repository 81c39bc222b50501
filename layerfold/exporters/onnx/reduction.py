"""Reductions and rankings."""

import numpy as np

from layerfold.dialect import ArgMinMax, CumulativeSum, Reduction, TopK
from layerfold.dialect.types import BOOL, INT32, INT64
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write


@write.register
def reduction(op: Reduction, graph: Graph, x: Edge) -> Edge:
    if not op.reduced:
        return x
    if op.kind == "mean" and op.result.type.is_integer:
        sums = x.cast(INT64).apply("ReduceSum", op.reduced, keepdims=int(op.keep_dims))
        return (sums / op.count).cast(x.dtype)
    return x.apply(f"Reduce{op.kind.title()}", op.reduced, keepdims=int(op.keep_dims))


@write.register
def cumulative_sum(op: CumulativeSum, graph: Graph, x: Edge) -> Edge:
    flags = {"exclusive": int(op.exclusive), "reverse": int(op.reverse)}
    return x.apply("CumSum", np.int64(op.axis), **flags)


@write.register
def arg_min_max(op: ArgMinMax, graph: Graph, x: Edge) -> Edge:
    y = x.apply(f"Arg{op.function.title()}", dtype=INT64, axis=op.axis, keepdims=0)
    return y.cast(op.result.type.dtype)


@write.register
def top_k(op: TopK, graph: Graph, x: Edge) -> list[Edge]:
    numbers = x.cast(INT32) if x.dtype == BOOL else x
    values, indices = graph.nodes("TopK", [numbers, [op.k]], [numbers.dtype, INT64])
    return [values.cast(x.dtype), indices.cast(INT32)]
