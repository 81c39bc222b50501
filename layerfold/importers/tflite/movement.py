import math

from layerfold.dialect import Concat, Pad, Quantize, Reshape, Stack, Transpose, Value, require
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.node import Node, converts, tensor_type
from layerfold.reference.numerics import to_real


@converts("RESHAPE")
def reshape(node: Node) -> Value:
    x = node.input(0)
    if node.has(1) and len(node.tensor(1).shape) == 1:
        shape = node.integers(1, "shape")
    else:
        shape = node.option("NewShape", [])
        shape = [] if shape == [0] else shape  # How old converters spelled a scalar.
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape = [x.type.size // known if size == -1 else size for size in shape]
    return node.move(Reshape, x, shape)


@converts("SQUEEZE")
def squeeze(node: Node) -> Value:
    x = node.input(0)
    axes = [x.type.normalize(axis) for axis in node.option("SqueezeDims", [])]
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
    wanted = node.result_type.quantization
    inputs = [node.input(index) for index in range(len(node.operator.inputs))]
    inputs = [x if x.type.quantization == wanted else node.compute(Quantize, x) for x in inputs]
    return with_fused_activation(node, node.move(Concat, inputs, node.option("Axis")))


@converts("PACK")
def pack(node: Node) -> Value:
    inputs = [node.input(index) for index in range(len(node.operator.inputs))]
    return node.move(Stack, inputs, node.option("Axis"))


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
