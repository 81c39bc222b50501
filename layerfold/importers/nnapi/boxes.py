"""Arithmetic on NNAPI's boxes, whose last axis is `(xmin, ymin, xmax, ymax)`."""

from layerfold.dialect import Value, require
from layerfold.dialect.requirements import unified_shapes
from layerfold.importers.values import parts, reshaped
from layerfold.support.signature import Shape


def shaped(x: Value, shape: Shape, role: str) -> Value:
    """`x`, which must have this shape."""
    unified_shapes(x.shape, shape, f"its {role} must be {list(shape)}, not {x.type}")
    return x.network.respelled(x, shape)


def corners(boxes: Value) -> list[Value]:
    return parts(boxes, 2, boxes.rank - 1)


def listed_boxes(boxes: Value) -> Value:
    require(boxes.rank == 2, f"its boxes must be [N, 4], not {boxes.type}")
    return shaped(boxes, (boxes.shape[0], 4), "boxes")


def check_order(first: Value, second: Value, message: str) -> None:
    """An execution fails if any of `first` exceeds `second`."""
    network = first.network
    exceeds = network.comparison(first, second, "greater")
    # There may be no box, and a reduction needs an element.
    flags = network.pad(reshaped(exceeds, (exceeds.type.size,)), [(0, 1)])
    network.assertion(
        network.elementwise_unary(network.reduce(flags, [0], False, "max"), "logical_not"), message
    )


def checked(boxes: Value) -> Value:
    start, end = corners(boxes)
    check_order(start, end, "a box ends before it starts")
    return boxes


def moved(boxes: Value, deltas: Value, images: Value) -> Value:
    """`boxes` by `deltas`, `(x, y, log w, log h)`, within images of `(h, w)`. All broadcast."""
    network, (start, end), (shift, growth) = boxes.network, corners(boxes), corners(deltas)
    size, limit = end - start, network.reverse_v2(images, [-1])
    centre = (start + end) * 0.5 + shift * size
    half = network.elementwise_unary(growth, "exp") * size * 0.5
    both = (network.activation(each, "relu") for each in (centre - half, centre + half))
    return network.concat([network.elementwise_binary(x, limit, "minimum") for x in both], -1)
