from itertools import accumulate

from layerfold.dialect import Span, Value, require
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.sizes import Unknown
from layerfold.importers.values import along, taken, whole
from layerfold.support.dimensions import is_at_least, is_open, least
from layerfold.support.integers import ceil_div


@converts("Slice")
def slicing(node: Node) -> Value:
    x, starts, ends = node.codes(0), node.elements(1, "starts"), node.elements(2, "ends")
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4, "steps") or [1] * len(starts)
    spans = list(map(whole, x.shape))
    for axis, start, end, step in zip(
        map(x.type.normalize, axes), starts, ends, steps, strict=True
    ):
        require(step, "a step cannot be 0")
        # Unlike Python, ONNX begins at the first element if it is told to go back from before it.
        if step < 0 and not isinstance(start, Unknown) and is_at_least(-x.shape[axis], start):
            start = 0
        spans[axis] = node.evaluator.sizes.span(x.shape[axis], start, end, step)
    return taken(x, spans)


@converts("Split")
def split(node: Node) -> Results:
    x, count = node.codes(0), len(node.proto.output)
    total = x.shape[axis := node.axis(x)]
    each = ceil_div(total, count)
    sizes = node.sizes(1, "split") or [least(each, total - i * each) for i in range(count)]
    message = f"an axis of {total} cannot be split into {sizes}"
    require(len(sizes) == count and not any(is_at_least(-1, size) for size in sizes), message)
    require(is_open(gap := sum(sizes) - total) or not gap, message)
    x = node.network.respelled(x, (*x.shape[:axis], sum(sizes), *x.shape[axis + 1 :]))
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [along(x, axis, Span(end - size, size)) for end, size in ends]


@converts("Crop")
def crop(node: Node) -> Value:
    x, (left, top, right, bottom) = node.codes(0), node.attribute("border")
    n, c, h, w = x.shape
    size = node.attribute("scale") or (h - top - bottom, w - left - right)
    return node.network.slice(x, (0, 0, top, left), (n, c, *size))
