from layerfold.dialect import Value, require
from layerfold.importers.nnapi.node import Node, Results, converts
from layerfold.importers.values import parts, reshaped


@converts("SLICE", "T I I > T", "FQI")
def box(node: Node) -> Value:
    """A size of -1 reaches to the end."""
    x, begin, size = node.input(0), node.integers(1, "begin"), node.integers(2, "size")
    require(len(begin) == len(size) == x.rank, "it needs a begin and a size for each axis")
    axes = zip(x.shape, begin, size, strict=True)
    return node.network.slice(
        x, begin, [n - start if each == -1 else each for n, start, each in axes]
    )


@converts("STRIDED_SLICE", "T I3 i3 > T", "FQ", rank=4)
def strided_slice(node: Node) -> Value:
    """An axis is sliced before it is shrunk, and must then have one element."""
    begin, end, strides = (node.integers(place, "bounds") for place in (1, 2, 3))
    *masks, shrunk = (node.scalar(place, "masks") for place in (4, 5, 6))
    y = node.network.strided_slice(node.input(0), begin, end, strides, *masks)
    for axis, stride in enumerate(strides):
        fits = not shrunk >> axis & 1 or (stride > 0 and y.shape[axis] == 1)
        require(fits, f"to be shrunk, axis {axis} must take one element, with a positive stride")
    return reshaped(y, [size for axis, size in enumerate(y.shape) if not shrunk >> axis & 1])


@converts("SPLIT", "T i i > T T*", "FQI")
def split(node: Node) -> Results:
    x, count = node.input(0), node.scalar(2, "count")
    axis = x.type.normalize(node.scalar(1, "axis"))
    fits = count == len(node.operation.outputs) and x.shape[axis] % count == 0
    require(fits, f"{x.shape[axis]} cannot be split into {count} equal outputs")
    return parts(x, count, axis)
