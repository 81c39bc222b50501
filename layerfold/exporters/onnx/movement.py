from contextlib import suppress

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
from layerfold.errors import OpenSizeError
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


def _as_slice(size: int, span: Span) -> tuple[int, int] | None:
    """Its start and end, unless ONNX's wrapping and clamping of those might change open ones."""
    start, length, step = span
    end = start + length * step
    if length == 0:
        return 0, 0
    if end == (size if step > 0 else -1) or (not is_open(end) and end < 0):
        end = _END if step > 0 else -_END
    with suppress(OpenSizeError):
        if not is_open((start, length)) or Span.of(size, slice(start, end, step)) == span:
            return start, end
    return None


def sliced(x: Edge, shape: Shape, spans: dict[int, Span]) -> Edge:
    """Along some axes."""
    cuts = []
    for axis, span in ((i, each) for i, each in spans.items() if each != Span(0, shape[i])):
        if ends := _as_slice(shape[axis], span):
            cuts.append((*ends, axis, span.step))
        else:
            x = x.apply("Gather", x.graph.counting(span.length) * span.step + span.start, axis=axis)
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
