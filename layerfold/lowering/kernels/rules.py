"""Rules that bring layers into the forms that the kernels of every backend take."""

from layerfold.dialect import DepthwiseConvolution2d, Pad, Value, rule
from layerfold.lowering.kernels.factors import can_pack
from layerfold.numerics.quantization import filling
from layerfold.support.dimensions import is_open


@rule
def repeat_channels(op: DepthwiseConvolution2d) -> Value | None:
    """depthwise(x) with a multiplier -> depthwise(each channel of x that many times)."""
    if op.multiplier == 1 or not can_pack(op):
        return None
    network, shape = op.network, op.input.shape
    repeated = network.broadcast_to(network.reshape(op.input, (*shape, 1)), (*shape, op.multiplier))
    return network.rebuild(
        op, input=network.reshape(repeated, (*shape[:3], op.result.shape[3]))
    ).result


@rule
def channel_pad_as_concat(op: Pad) -> Value | None:
    """pad(x) along its last axis -> concat(filling, x, filling), in which x is made directly."""
    network, type = op.network, op.input.type
    if op.mode != "constant" or type.rank < 2 or any(map(any, op.padding[:-1])) or not type.size:
        return None
    if is_open((type.shape[-1], op.padding)):
        return None
    number = network.constant(filling(op.value, type), quantization=type.quantization)
    before, after = (
        [network.broadcast_to(number, (*type.shape[:-1], size))] if size else []
        for size in op.padding[-1]
    )
    return network.concat([*before, op.input, *after], -1)
