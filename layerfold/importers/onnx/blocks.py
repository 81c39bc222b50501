from layerfold.dialect import Value
from layerfold.importers.onnx.node import Node, converts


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
