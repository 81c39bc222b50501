from collections.abc import Sequence
from itertools import accumulate

from layerfold.dialect import (
    ElementwiseBinary,
    Gather,
    Reshape,
    Slice,
    Span,
    Splitter,
    StridedSlice,
    Value,
    require,
)
from layerfold.importers.sizes import Element, Unknown
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.values import along, reshaped, taken, whole
from layerfold.support.dimensions import greatest, is_at_least, is_open, least
from layerfold.support.integers import ceil_div

_MASKS = "Begin", "End", "ShrinkAxis", "Ellipsis", "NewAxis"


@converts("SLICE")
def slice_(node: Node) -> Value:
    x, begin, size = node.input(0), node.elements(1, "begin"), node.elements(2, "size")
    require(len(begin) == len(size) == x.rank, "it needs a begin and a size for each axis")
    if not any(isinstance(each, Unknown) for each in begin):
        spans = [_span(node, *axis) for axis in zip(x.shape, begin, size, strict=True)]
        return node.move(Slice, x, [each.start for each in spans], [each.length for each in spans])
    for axis, (extent, start, count) in enumerate(zip(x.shape, begin, size, strict=True)):
        if isinstance(count, Unknown) or is_open(count) or count == -1:
            x = along(x, axis, _span(node, extent, start, count))
        elif count != extent:  # A gather needs no size from the data, which a call must wait for.
            fits = count >= 0 and not is_at_least(count, extent + 1)
            require(fits, f"{count} elements do not fit axis {axis} of {x.type}")
            first = _begin(node, axis)
            places = node.literal(range(count), first.type.dtype)
            x = node.move(Gather, x, node.move(ElementwiseBinary, first, places, "add"), axis)
    return x


def _span(node: Node, extent: int, begin: Element, count: Element) -> Span:
    """A count of -1 reaches the end."""
    start = node.evaluator.defined(begin, "start")
    if not isinstance(count, Unknown):
        return Span(start, extent - start if count == -1 else count)
    network, given = node.network, count.value
    is_rest = network.comparison(given, given.like(-1), "equal")
    length = network.select(is_rest, given.like(extent - start), given)
    return Span(start, node.evaluator.defined(length, "length"))


def _begin(node: Node, entry: int) -> Value:
    return node.move(Gather, node.input(1), node.literal(entry, "int32"))


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> Value:
    x, strides = node.input(0), node.integers(3, "strides")
    bounds = node.elements(1, "begin"), node.elements(2, "end")
    masks = [node.option(f"{name}Mask") for name in _MASKS]
    is_computed = is_open(bounds) or any(isinstance(n, Unknown) for each in bounds for n in each)
    if is_computed or node.option("Offset"):
        return _computed_subscript(node, x, *bounds, strides)
    return node.move(StridedSlice, x, *bounds, strides, *masks)


def _computed_subscript(
    node: Node, x: Value, begin: list[Element], end: list[Element], strides: list[int]
) -> Value:
    """`x[i]` or `x[:, i:j]`, say, where `i` and `j` are not numbers in the file."""
    require(len(begin) == len(end) == len(strides), "begin, end and stride must have one length")
    require(all(strides), "a stride cannot be 0")
    no_begin, no_end, shrunk, ellipses, added = (
        {i for i in range(len(strides)) if node.option(f"{name}Mask") >> i & 1} for name in _MASKS
    )
    added -= ellipses
    spare = x.rank - len(strides) + len(added) + len(ellipses)
    require(spare >= 0, f"it has more subscripts than {x.type} has axes")
    require(len(ellipses) <= 1, "it can have only one ellipsis")
    spans, shape, picks = list[Span](), list[int](), list[tuple[int, int]]()
    for i, step in enumerate(strides):
        axis, start = len(spans), None if i in no_begin else begin[i]
        if i in ellipses:
            spans += map(whole, x.shape[axis : axis + spare])
            shape += x.shape[axis : axis + spare]
        elif i in added:
            shape.append(1)
        elif i not in shrunk:
            stop = None if i in no_end else end[i]
            spans.append(_strided_span(node, x.shape[axis], start, stop, step))
            shape.append(spans[-1].length)
        elif isinstance(start, Unknown):
            spans.append(whole(x.shape[axis]))
            picks.append((i, axis))
        else:
            index = start or 0
            spans.append(Span(index + x.shape[axis] * least(greatest(-index, 0), 1), 1))
    rest = x.shape[len(spans) :]
    x = taken(x, [*spans, *map(whole, rest)])
    for i, axis in reversed(picks):
        x = node.move(Gather, x, _begin(node, i), axis)
    return reshaped(x, [*shape, *rest])


def _strided_span(
    node: Node, extent: int, start: Element | None, stop: Element | None, step: int
) -> Span:
    if not node.option("Offset") or stop is None:
        return node.evaluator.span(extent, start, stop, step)
    # The end counts from the first element that is taken, and is not moved to fit.
    first = node.evaluator.span(extent, start, None, step).start
    return Span(first, greatest(ceil_div(node.evaluator.signed(stop, "length"), step), 0), step)


@converts("SPLIT")
def split(node: Node) -> Sequence[Value]:
    x, count = node.input(1), len(node.operator.outputs)
    axis = x.type.normalize(node.integer(0, "axis"))
    require(count, "it has no output")
    return _cut(node, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V")
def split_v(node: Node) -> Sequence[Value]:
    x, sizes = node.input(0), node.sizes(1, "sizes")
    axis = x.type.normalize(node.integer(2, "axis"))
    return _cut(node, x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


@converts("UNPACK")
def unpack(node: Node) -> Sequence[Value]:
    x = node.input(0)
    axis = x.type.normalize(node.option("Axis"))
    parts, shape = _cut(node, x, axis, [1] * len(node.operator.outputs)), list(x.shape)
    del shape[axis]
    return [node.move(Reshape, part, shape) for part in parts]


def _cut(node: Node, x: Value, axis: int, sizes: list[int]) -> Sequence[Value]:
    x = node.network.respelled(x, (*x.shape[:axis], sum(sizes), *x.shape[axis + 1 :]))
    require(sum(sizes) == x.shape[axis], f"parts of {sizes} do not make an axis of {x.shape[axis]}")
    starts = list(accumulate(sizes, initial=0))[:-1]
    origins = [[start * (each == axis) for each in range(x.rank)] for start in starts]
    shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes]
    return node.build(Splitter, x, origins, shapes)
