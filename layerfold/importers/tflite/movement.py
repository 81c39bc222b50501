from layerfold.dialect import (
    BroadcastTo,
    Concat,
    Pad,
    Quantize,
    Reshape,
    ReverseV2,
    Span,
    Stack,
    Tile,
    Transpose,
    Value,
    require,
)
from layerfold.errors import OpenSizeError
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.node import Node, converts, tensor_type
from layerfold.importers.tflite.splicing import spliced
from layerfold.importers.values import along, plain, reshaped
from layerfold.numerics.quantization import to_real
from layerfold.support.dimensions import greatest
from layerfold.support.signature import describe


def dimensions(node: Node) -> int:
    """The rank of the first input, less the axis that holds the parts of a complex number."""
    return node.input(0).rank - (node.tensor(0).type == "complex64")


@converts("RESHAPE")
def reshape(node: Node) -> Value:
    x = node.input(0)
    if node.has(1) and len(node.tensor(1).shape) == 1:
        shape = node.elements(1, "shape")
    else:
        shape = node.option("NewShape", [])
        shape = [] if shape == [0] else shape  # How old converters spelled a scalar.
    shape = [*shape, *x.shape[dimensions(node) :]]
    return node.move(Reshape, x, node.evaluator.reshaping(x, shape, copies_zeros=False))


@converts("SQUEEZE")
def squeeze(node: Node) -> Value:
    x = node.input(0)
    axes = [
        x.type.normalize(axis + dimensions(node) * (axis < 0))
        for axis in node.option("SqueezeDims", [])
    ]
    if not axes and x.type.is_open:
        raise OpenSizeError(f"without axes, of the open shape {describe(x.shape, x.type.dtype)}")
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    return node.move(Reshape, x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("EXPAND_DIMS")
def expand_dims(node: Node) -> Value:
    x, axis = node.input(0), node.integer(1, "axis")
    require(-x.rank - 1 <= axis <= x.rank, f"it cannot add the axis {axis}")
    axis %= x.rank + 1
    return node.move(Reshape, x, (*x.shape[:axis], 1, *x.shape[axis:]))


@converts("TRANSPOSE")
def transpose(node: Node) -> Value:
    x = node.input(0)
    perm = [x.type.normalize(axis) for axis in node.integers(1, "permutation")]
    return node.move(Transpose, x, perm)


@converts("CONCATENATION")
def concatenation(node: Node) -> Value:
    if written := spliced(node):
        return with_fused_activation(node, written)
    wanted = node.result_type.quantization
    inputs = [
        x if x.type.quantization == wanted else node.compute(Quantize, x) for x in node.inputs
    ]
    return with_fused_activation(node, node.move(Concat, inputs, node.option("Axis")))


@converts("PACK")
def pack(node: Node) -> Value:
    return node.move(Stack, node.inputs, node.option("Axis"))


@converts("PAD", "PADV2")
def pad(node: Node) -> Value:
    value = 0.0
    if node.has(2):
        fill = to_real(node.constant(2, "value"), tensor_type(node.tensor(2)))
        require(fill.size == 1, "it must pad with one value")
        value = float(fill.item())
    return node.move(Pad, node.input(0), node.pairs(1, "padding"), value)


@converts("MIRROR_PAD")
def mirror_pad(node: Node) -> Value:
    mode = node.member("Mode", "MirrorPadMode").lower()
    return node.move(Pad, node.input(0), node.pairs(1, "padding"), mode=mode)


@converts("REVERSE_V2")
def reverse(node: Node) -> Value:
    return node.move(ReverseV2, node.input(0), node.integers(1, "axes"))


@converts("TILE")
def tile(node: Node) -> Value:
    return node.move(Tile, node.input(0), node.sizes(1, "multiples"))


@converts("BROADCAST_TO")
def broadcast_to(node: Node) -> Value:
    return node.move(BroadcastTo, node.input(0), node.sizes(1, "shape"))


@converts("DILATE")
def dilate(node: Node) -> Value:
    """Along each axis, the elements end up `step` apart, with a value between them."""
    network, x, steps = node.network, plain(node.input(0)), node.integers(1, "dilations")
    require(len(steps) == x.rank and min(steps, default=1) > 0, "it needs a step for each axis")
    value = reshaped(plain(node.input(2)), ())
    for axis, step in (each for each in enumerate(steps) if each[1] > 1):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        gaps = network.broadcast_to(value, (*before, size, step - 1, *after))
        x = network.concat([reshaped(x, (*before, size, 1, *after)), gaps], axis + 1)
        x = reshaped(x, (*before, size * step, *after))
        x = along(x, axis, Span(0, greatest((size - 1) * step + 1, 0)))
    return x
