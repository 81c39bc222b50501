from collections.abc import Sequence
from itertools import accumulate

from layerfold.dialect import Reshape, Slice, Splitter, StridedSlice, Value, require
from layerfold.importers.tflite.node import Node, converts, supports


@converts("SLICE")
def slice_(node: Node) -> Value:
    x, begin, size = node.input(0), node.integers(1, "begin"), node.integers(2, "size")
    require(len(begin) == len(size) == x.rank, "it needs a begin and a size for each axis")
    size = [x.shape[axis] - begin[axis] if n == -1 else n for axis, n in enumerate(size)]
    return node.move(Slice, x, begin, size)


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> Value:
    supports(not node.option("Offset"), "with ends given as offsets")
    bounds = [node.integers(i, role) for i, role in enumerate(("begin", "end", "strides"), 1)]
    masks = [node.option(f"{n}Mask") for n in ("Begin", "End", "ShrinkAxis", "Ellipsis", "NewAxis")]
    return node.move(StridedSlice, node.input(0), *bounds, *masks)


@converts("SPLIT")
def split(node: Node) -> Sequence[Value]:
    x, count = node.input(1), len(node.operator.outputs)
    axis = x.type.normalize(node.integer(0, "axis"))
    return _cut(node, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V")
def split_v(node: Node) -> Sequence[Value]:
    x, sizes = node.input(0), node.integers(1, "sizes")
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
    require(sum(sizes) == x.shape[axis], f"parts of {sizes} do not make an axis of {x.shape[axis]}")
    starts = list(accumulate(sizes, initial=0))[:-1]
    origins = [[start * (each == axis) for each in range(x.rank)] for start in starts]
    shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes]
    name = node.operator.outputs[0].name
    return node.network.build(Splitter, x, origins, shapes, name=name).results
