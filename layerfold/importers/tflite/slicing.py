from collections.abc import Sequence
from itertools import accumulate

from layerfold.dialect import (
    Concat,
    ElementwiseBinary,
    Gather,
    Reshape,
    Slice,
    Splitter,
    Stack,
    StridedSlice,
    Value,
    constant_value,
    require,
)
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.node import Node, converts


@converts("SLICE")
def slice_(node: Node) -> Value:
    if node.known(1) is None:
        return _moving_slice(node)
    x, begin, size = node.input(0), node.integers(1, "begin"), node.integers(2, "size")
    require(len(begin) == len(size) == x.rank, "it needs a begin and a size for each axis")
    size = [x.shape[axis] - begin[axis] if n == -1 else n for axis, n in enumerate(size)]
    return node.move(Slice, x, begin, size)


def _begin(node: Node, axis: int) -> Value:
    return node.move(Gather, node.input(1), node.literal(axis, "int32"))


def _moving_slice(node: Node) -> Value:
    """One that begins at a place that is computed at run time."""
    x, size = node.input(0), node.integers(2, "size")
    require(
        node.input(1).shape == (len(size),) == (x.rank,),
        "it needs a begin and a size for each axis",
    )
    for axis, count in enumerate(size):
        # An axis that is taken to its end has a known size only if it is taken from its start.
        supports(count >= 0 or _starts_at_zero(node, axis), "with its size computed at run time")
        require(count <= x.shape[axis], f"a box of {size} does not fit {x.type}")
        if count not in (-1, x.shape[axis]):
            begin = _begin(node, axis)
            places = node.move(
                ElementwiseBinary, begin, node.literal(range(count), begin.type.dtype), "add"
            )
            x = node.move(Gather, x, places, axis)
    return x


def _starts_at_zero(node: Node, axis: int) -> bool:
    packing = node.input(1).producer
    known: list[int | None] = []
    for part in packing.operands if isinstance(packing, Stack | Concat) else ():
        data = constant_value(part)
        known += [None] * part.type.size if data is None else data.ravel().tolist()
    return known[axis : axis + 1] == [0]


def _moving_subscript(node: Node) -> Value:
    """`x[i]` or `x[:, i]`, say, where `i` is computed at run time."""
    x, strides, shrunk = node.input(0), node.integers(3, "strides"), node.option("ShrinkAxisMask")
    whole = node.option("BeginMask") & node.option("EndMask") & ~shrunk
    plain = not node.option("EllipsisMask") | node.option("NewAxisMask") and set(strides) <= {1}
    supports(
        plain and shrunk | whole == 2 ** len(strides) - 1, "with its begin computed at run time"
    )
    for axis in reversed(range(len(strides))):
        x = node.move(Gather, x, _begin(node, axis), axis) if shrunk >> axis & 1 else x
    return x


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> Value:
    if node.known(1) is None:
        return _moving_subscript(node)
    supports(not node.option("Offset"), "with ends given as offsets")
    bounds = [node.integers(i, role) for i, role in enumerate(("begin", "end", "strides"), 1)]
    masks = [node.option(f"{n}Mask") for n in ("Begin", "End", "ShrinkAxis", "Ellipsis", "NewAxis")]
    return node.move(StridedSlice, node.input(0), *bounds, *masks)


@converts("SPLIT")
def split(node: Node) -> Sequence[Value]:
    x, count = node.input(1), len(node.operator.outputs)
    axis = x.type.normalize(node.integer(0, "axis"))
    require(count, "it has no output")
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
    return node.build(Splitter, x, origins, shapes)
