from itertools import accumulate

from layerfold.dialect import Value, require
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.values import along, taken
from layerfold.support.integers import ceil_div


@converts("Slice")
def slicing(node: Node) -> Value:
    x, starts, ends = node.codes(0), node.integers(1, "starts"), node.integers(2, "ends")
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4, "steps") or [1] * len(starts)
    ranges = list(map(range, x.shape))
    for axis, start, end, step in zip(
        map(x.type.normalize, axes), starts, ends, steps, strict=True
    ):
        # Unlike Python, ONNX begins at the first element if it is told to go back from before it.
        ranges[axis] = ranges[axis][max(start, -x.shape[axis]) : end : step]
    return taken(x, ranges)


@converts("Split")
def split(node: Node) -> Results:
    x, count = node.codes(0), len(node.proto.output)
    total = x.shape[axis := node.axis(x)]
    each = ceil_div(total, count)
    sizes = node.integers(1, "split") or [min(each, total - i * each) for i in range(count)]
    fits = sum(sizes) == total and min(sizes) >= 0 and len(sizes) == count
    require(fits, f"an axis of {total} cannot be split into {sizes}")
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [along(x, axis, range(end - size, end)) for end, size in ends]


@converts("Crop")
def crop(node: Node) -> Value:
    x, (left, top, right, bottom) = node.codes(0), node.attribute("border")
    n, c, h, w = x.shape
    size = node.attribute("scale") or (h - top - bottom, w - left - right)
    return node.network.slice(x, (0, 0, top, left), (n, c, *size))
