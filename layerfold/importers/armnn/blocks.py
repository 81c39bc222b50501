from layerfold.dialect import BatchToSpaceNd, SpaceToBatchNd, Value
from layerfold.importers.armnn.node import Node, converts


@converts("SpaceToDepth")
def space_to_depth(node: Node) -> Value:
    return node.encoded(node.network.space_to_depth(node.x, **node.fields))


@converts("DepthToSpace")
def depth_to_space(node: Node) -> Value:
    return node.copied(node.network.depth_to_space(node.x, **node.fields))


@converts("SpaceToBatchNd", "BatchToSpaceNd")
def batch_blocks(node: Node) -> Value:
    """An input of three axes is an image with a width of 1."""
    network, x, layout = node.network, node.x, node.fields["layout"]
    kind = SpaceToBatchNd if node.layer.kind == "SpaceToBatchNd" else BatchToSpaceNd
    block, margins = node.fields["block"], node.pairs("margins")
    if x.rank != 3:
        return node.encoded(network.build(kind, x, block, margins, layout).result)
    width = 3 if layout == "nchw" else 2
    x = network.reshape(x, (*x.shape[:width], 1, *x.shape[width:]))
    y = network.build(kind, x, [*block, 1], [*margins, (0, 0)], layout).result
    return node.encoded(network.reshape(y, y.shape[:width] + y.shape[width + 1 :]))
