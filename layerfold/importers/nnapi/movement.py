import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import INT32
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.values import reshaped, resolved, squeezed


@converts("RESHAPE", "T I > T", "FQI", rank=4)
def reshape(node: Node) -> Value:
    return reshaped(x := node.input(0), resolved(node.integers(1, "shape"), x.type.size))


@converts("SQUEEZE", "T I? > T", "FQ", rank=4)
def squeeze(node: Node) -> Value:
    return squeezed(node.input(0), node.integers(1, "axes") if node.has(1) else ())


@converts("EXPAND_DIMS", "T i > T", "FQI")
def expand_dims(node: Node) -> Value:
    return node.network.stack([node.input(0)], node.scalar(1, "axis"))


@converts("TRANSPOSE", "T I? > T", "FQ", rank=4)
def transpose(node: Node) -> Value:
    x = node.input(0)
    return node.network.transpose(
        x, node.integers(1, "perm") if node.has(1) else range(x.rank)[::-1]
    )


@converts("CONCATENATION", "T T* i > T", "FQ", rank=4)
def concatenation(node: Node) -> Value:
    inputs = list(map(node.requantized, node.inputs(0, -1)))
    return node.network.concat(inputs, node.scalar(node.count - 1, "axis"))


@converts("PACK", "i T T* > T", "FQI")
def pack(node: Node) -> Value:
    return node.network.stack(node.inputs(1), node.scalar(0, "axis"))


@converts("PAD", "T I > T", "FQ", rank=4)
@converts("PAD_V2", "T I e > T", "FQ", rank=4)
def pad(node: Node) -> Value:
    """A quantized tensor's value is given as a code."""
    type = (x := node.input(0)).type
    value = (node.scalar(2, "value", type.zero_point) - type.zero_point) * type.scale
    return node.network.pad(x, node.pairs(1, "padding"), value)


@converts("MIRROR_PAD", "T I i > T", "FQI")
def mirror_pad(node: Node) -> Value:
    mode = {0: "reflect", 1: "symmetric"}.get(node.scalar(2, "mode"), "")
    require(mode, "its mode must be 0 (reflect) or 1 (symmetric)")
    return node.network.pad(node.input(0), node.pairs(1, "padding"), mode=mode)


@converts("CHANNEL_SHUFFLE", "T i i > T", "FQ", rank=4)
def channel_shuffle(node: Node) -> Value:
    fields = node.scalar(1, "groups"), node.scalar(2, "axis")
    return node.network.channel_shuffle(node.input(0), *fields)


@converts("REVERSE", "T I > T", "FQI")
def reverse(node: Node) -> Value:
    return node.network.reverse_v2(node.input(0), [node.scalar(1, "axis")])


@converts("TILE", "T I > T", "FQI")
def tile(node: Node) -> Value:
    return node.network.tile(node.input(0), node.integers(1, "multiples"))


@converts("FILL", "I e > T", "FI")
def fill(node: Node) -> Value:
    return node.network.broadcast_to(node.input(1), node.integers(0, "shape"))


@converts("RANK", "A > i")
def rank(node: Node) -> Value:
    return node.network.constant(np.array(node.input(0).rank, INT32))
