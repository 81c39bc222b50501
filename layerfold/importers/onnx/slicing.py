from collections.abc import Sequence
from itertools import accumulate

from layerfold.dialect import (
    Value,
    require,
)
from layerfold.importers.onnx.node import Node, Results, converts


def taken(x: Value, ranges: Sequence[range]) -> Value:
    """The elements at these indices along each axis."""
    ranges = [r if len(r) > 1 else range(r[0], r[0] + 1) if r else range(0) for r in ranges]
    if all(each == range(size) for each, size in zip(ranges, x.shape, strict=True)):
        return x
    starts = [each.start for each in ranges]
    if all(each.step == 1 for each in ranges):
        return x.network.slice(x, starts, list(map(len, ranges)))
    open_ends = sum((each.stop < 0) << axis for axis, each in enumerate(ranges))
    stops, steps = [each.stop for each in ranges], [each.step for each in ranges]
    return x.network.strided_slice(x, starts, stops, steps, end_mask=open_ends)


def along(x: Value, axis: int, indices: range) -> Value:
    return taken(x, [indices if each == axis else range(n) for each, n in enumerate(x.shape)])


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
    each = -(-total // count)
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
