import math

from layerfold.dialect import Value
from layerfold.dialect.window import slides
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.window import explicit_padding, per_axis
from layerfold.importers.values import by_channel, counting, reshaped


@converts("DepthToSpace")
def depth_to_space(node: Node) -> Value:
    x, block = node.codes(0), node.attribute("blocksize")
    if node.attribute("mode") == "CRD":
        (n, c, h, w), network = x.shape, node.network
        split = network.reshape(x, (n, c // block**2, block, block, h, w))
        spread = network.transpose(split, (0, 1, 4, 2, 5, 3))
        return network.reshape(spread, (n, c // block**2, h * block, w * block))
    return node.network.depth_to_space(x, block, "nchw")


@converts("SpaceToDepth")
def space_to_depth(node: Node) -> Value:
    block = node.attribute("blocksize")
    y = node.network.space_to_depth(node.codes(0), block, "nchw")
    return node.network.channel_shuffle(y, block**2, 1) if node.attribute("mode") == "CRD" else y


@converts("Col2Im")
def columns_to_image(node: Node) -> Value:
    """Each element of each block is added to its pixel of the padded image."""
    x, network = node.input(0), node.network
    sizes, block = node.sizes(1, "image shape"), node.integers(2, "block shape")
    strides, dilations = (per_axis(node, name, len(sizes)) for name in ("strides", "dilations"))
    window = slides(sizes, block, strides, dilations, tuple(explicit_padding(node, len(sizes))))
    padded = [n + axis.before + axis.after for n, axis in zip(sizes, window, strict=True)]
    taps, starts = node.literal([0]), node.literal([0])

    def extended(offsets: Value, size: int, count: int, step: int) -> Value:
        grid = by_channel(offsets, 2, 0) * size + counting(network, count) * step
        return reshaped(grid, (grid.type.size,))

    for size, axis in zip(padded, window, strict=True):
        count = (size - (axis.size - 1) * axis.dilation - 1) // axis.stride + 1
        taps = extended(taps, size, axis.size, axis.dilation)
        starts = extended(starts, size, count, axis.stride)
    places = by_channel(taps, 2, 0) + starts
    planes = x.shape[0], x.shape[1] // math.prod(block)
    updates = network.transpose(reshaped(x, (*planes, *places.shape)), (2, 3, 0, 1))
    places, shape = reshaped(places, (*places.shape, 1)), (math.prod(padded), *planes)
    sums = network.scatter_nd(places, updates, function="add", shape=shape, bounds="lenient")
    image = reshaped(network.transpose(sums, (1, 2, 0)), (*planes, *padded))
    return network.slice(image, (0, 0, *(axis.before for axis in window)), (*planes, *sizes))
