from layerfold.dialect import (
    BatchToSpaceNd,
    DepthToSpace,
    Reshape,
    SpaceToBatchNd,
    SpaceToDepth,
    Value,
)
from layerfold.importers.tflite.node import Node, converts

_DEPTH = {"DEPTH_TO_SPACE": DepthToSpace, "SPACE_TO_DEPTH": SpaceToDepth}
_BATCH = {"BATCH_TO_SPACE_ND": BatchToSpaceNd, "SPACE_TO_BATCH_ND": SpaceToBatchNd}


@converts(*_DEPTH)
def depth(node: Node) -> Value:
    return node.move(_DEPTH[node.operator.name], node.input(0), node.option("BlockSize"))


@converts(*_BATCH)
def batch(node: Node) -> Value:
    kind, x = _BATCH[node.operator.name], node.input(0)
    block, margins = node.integers(1, "block"), node.pairs(2, "margins")
    if x.rank != 3:
        return node.move(kind, x, block, margins)
    # A sequence is an image that is one pixel wide.
    image = node.move(Reshape, x, (*x.shape[:2], 1, x.shape[2]))
    image = node.move(kind, image, [*block, 1], [*margins, (0, 0)])
    return node.move(Reshape, image, (*image.shape[:2], image.shape[3]))
