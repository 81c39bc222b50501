import math

import numpy as np

from layerfold.dialect import Value, constant_value, require
from layerfold.importers.armnn.node import Node, converts
from layerfold.importers.values import along, cast, reshaped, resolved
from layerfold.support.signature import Shape


@converts("Reshape")
def reshape(node: Node) -> Value:
    """Arm NN reads it back with its input's quantization, whatever the file declares."""
    x = node.input(0)
    return node.network.reshape(x, resolved(node.fields["shape"], x.type.size))


@converts("Permute")
def permute(node: Node) -> Value:
    return node.copied(node.network.permute(node.x, **node.fields))


@converts("Transpose")
def transpose(node: Node) -> Value:
    return node.copied(node.network.transpose(node.x, **node.fields))


@converts("Concat", "Merger")
def concat(node: Node) -> Value:
    """The origins place the inputs. The descriptor's axis need not have been set."""
    inputs = list(map(node.encoded, node.inputs(len(node.fields["origins"]))))
    origins = [tuple(each["values"].tolist()) for each in node.fields["origins"]]
    axes = {axis for origin in origins for axis, start in enumerate(origin) if start}
    order = sorted(range(len(inputs)), key=origins.__getitem__)
    if len(axes) > 1 or (axes and not _is_in_a_row(node, origins, order, *axes)):
        return node.network.concat(inputs, origins=origins)
    axis = min(axes, default=node.fields["axis"] if inputs[1:] else 0)
    return node.network.concat([inputs[index] for index in order], axis)


def _is_in_a_row(node: Node, origins: list[Shape], order: list[int], axis: int) -> bool:
    """Whether each input starts where the one before it is declared to end, if it is."""
    end: int | None = 0
    for index in order:
        if axis >= len(origins[index]) or end not in (None, origins[index][axis]):
            return False
        size = dict(enumerate(node.source(index).shape or ())).get(axis)
        end = size and origins[index][axis] + size
    return True


@converts("Stack")
def stack(node: Node) -> Value:
    inputs = list(map(node.encoded, node.inputs(node.fields["count"])))
    return node.network.stack(inputs, node.fields["axis"])


@converts("Pad")
def pad(node: Node) -> Value:
    """A quantized layer's value is a code."""
    x, mode, value = node.encoded(node.x), node.fields["mode"], node.fields["value"]
    if mode != "constant":
        return node.network.pad(x, node.pairs("padding"), mode=mode)
    if not x.type.is_float:
        require(not math.isnan(value), f"{x.type} cannot hold NaN")
        code = float(np.clip(value, *x.type.limits))
        code = math.trunc(code + math.copysign(0.5, code) if x.type.quantization else code)
        value = (code - x.type.zero_point) * x.type.scale
    return node.network.pad(x, node.pairs("padding"), value)


@converts("Tile")
def tile(node: Node) -> Value:
    return node.network.tile(node.encoded(node.x), **node.fields)


@converts("ChannelShuffle")
def channel_shuffle(node: Node) -> Value:
    return node.encoded(node.network.channel_shuffle(node.x, **node.fields))


@converts("ReverseV2")
def reverse(node: Node) -> Value:
    network, (x, axes) = node.network, node.pair
    require(axes.type.is_integer, f"its axes must be integers, not {axes.type}")
    if (known := constant_value(axes)) is not None:
        return node.encoded(network.reverse_v2(x, known.ravel().tolist()))
    count = axes.type.size
    ones = network.fill((count,), 1, dtype="int32")
    chosen = cast(network.scatter_nd(reshaped(axes, (count, 1)), ones, shape=(x.rank,)), bool)
    for axis in range(x.rank):
        x = network.select(
            along(chosen, 0, range(axis, axis + 1)), network.reverse_v2(x, [axis]), x
        )
    return node.encoded(x)
