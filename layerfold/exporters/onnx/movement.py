import numpy as np

from layerfold.dialect import (
    Append,
    BroadcastTo,
    Concat,
    DepthToSpace,
    Pad,
    Reshape,
    SameShape,
    Selection,
    SpaceToDepth,
    Span,
    Tile,
    Value,
    rule,
)
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.numerics.quantization import filling
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Shape

_END = 2**63 - 1


@write.register
def reshape(op: Reshape | SameShape, graph: Graph, x: Edge) -> Edge:
    return x.apply("Reshape", op.shape, allowzero=1) if x.data is not None else x.reshaped(op.shape)


@rule
def boxes_as_gather(op: Concat) -> Value | None:
    """concat(origins) -> gather(concat(the flat inputs), the place there of each element)."""
    if not op.origins:
        return None
    network, places, first = op.network, np.empty(op.result.shape, np.int32), 0
    for origin, x in zip(op.origins, op.inputs, strict=True):
        box = tuple(map(slice, origin, np.add(origin, x.shape)))
        places[box] = np.arange(first, first := first + x.type.size).reshape(x.shape)
    flat = network.concat([network.reshape(x, [x.type.size]) for x in op.inputs])
    return network.gather(flat, network.constant(places))


@write.register
def concat(op: Concat | Append, graph: Graph, *inputs: Edge) -> Edge:
    return graph.joined(inputs, op.axis if isinstance(op, Concat) else 0)


def sliced(x: Edge, shape: Shape, spans: dict[int, Span]) -> Edge:
    """Along some axes. ONNX counts a negative index from the end, so none may arise."""
    cuts, turned = [], []
    for axis, (start, length, step) in spans.items():
        size = shape[axis]
        if step < 0 and is_open((start, length)):
            start, step = size - 1 - start, -step
            turned.append(axis)
        end = start + length * step
        if length == 0:
            cuts.append((0, 0, axis, 1))
        elif step < 0:
            cuts.append((start, end if end >= 0 else -_END, axis, step))
        elif (start, length) != (0, size) or step != 1:
            cuts.append((start, _END if end == size else end, axis, step))
    if count := len(turned):
        x = x.apply("Slice", [-1] * count, [-_END] * count, turned, [-1] * count)
    return x.apply("Slice", *zip(*cuts, strict=True)) if cuts else x


@write.register
def selection(op: Selection, graph: Graph, x: Edge) -> Edge:
    y, shape = sliced(x, op.input.shape, dict(enumerate(op.spans))), op.result.shape
    return y if shape == tuple(span.length for span in op.spans) else y.reshaped(shape)


@write.register
def pad(op: Pad, graph: Graph, x: Edge) -> Edge:
    if not any(pads := [pair[end] for end in (0, 1) for pair in op.padding]):
        return x
    if op.mode == "constant":
        return x.apply("Pad", pads, filling(op.value, op.result.type))
    if op.mode == "reflect":
        return x.apply("Pad", pads, mode="reflect")
    for axis, (before, after) in ((i, pair) for i, pair in enumerate(op.padding) if any(pair)):
        spans = Span(before - 1, before, -1), Span(op.input.shape[axis] - 1, after, -1)
        first, last = (sliced(x, op.input.shape, {axis: span}) for span in spans)
        x = graph.joined([first, x, last], axis)
    return x


@write.register
def tile(op: Tile, graph: Graph, x: Edge) -> Edge:
    return x.apply("Tile", op.multiples) if op.multiples else x


@write.register
def broadcast_to(op: BroadcastTo, graph: Graph, x: Edge) -> Edge:
    return x.apply("Expand", op.shape)


@write.register
def blocks(op: SpaceToDepth | DepthToSpace, graph: Graph, x: Edge) -> Edge:
    return x.apply(type(op).__name__, blocksize=op.block)


RULES = (boxes_as_gather,)
