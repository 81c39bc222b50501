from functools import partial

from layerfold.dialect import Value
from layerfold.importers.nnapi.node import Node, converts


@converts("DEPTH_TO_SPACE SPACE_TO_DEPTH", "T i [b > T", "FQ")
def depth(node: Node) -> Value:
    layer = getattr(node.network, node.operator.lower())
    return node.in_nhwc(2, partial(layer, block=node.scalar(1, "block")))


@converts("BATCH_TO_SPACE_ND", "T I [b > T", "FQ")
def batch_to_space(node: Node) -> Value:
    return node.in_nhwc(2, partial(node.network.batch_to_space_nd, block=node.integers(1, "block")))


@converts("SPACE_TO_BATCH_ND", "T I I [b > T", "FQ")
def space_to_batch(node: Node) -> Value:
    fields = node.integers(1, "block"), node.pairs(2, "padding")
    return node.in_nhwc(3, lambda x: node.network.space_to_batch_nd(x, *fields))
