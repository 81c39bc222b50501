"""Rules that bring layers into the forms that kernels take."""

from layerfold.dialect import (
    Convolution2d,
    DepthwiseConvolution2d,
    Pad,
    Value,
    constant_value,
    rule,
)
from layerfold.lowering.cpu.depthwise import has_wide_edges
from layerfold.lowering.cpu.factors import can_pack
from layerfold.lowering.cpu.gemm.in_place import multiply_in_place
from layerfold.numerics.quantization import filling
from layerfold.support.dimensions import is_open


@rule
def column_as_row(op: Convolution2d | DepthwiseConvolution2d) -> Value | None:
    """convolution(x[n, h, 1, c]) -> the same along [n, 1, h, c], since a tile is part of a row."""
    (n, h, w, c), (down, across), network = op.input.shape, op.window, op.network
    weights = constant_value(op.weights)
    if w != 1 or down.outputs == 1 or not across.is_trivial or weights is None or not can_pack(op):
        return None
    turned = network.constant(weights.swapaxes(1, 2), quantization=op.weights.type.quantization)
    fields = {name: getattr(op, name)[::-1] for name in ("stride", "dilation", "padding")}
    row = network.rebuild(
        op, input=network.reshape(op.input, (n, 1, h, c)), weights=turned, **fields
    )
    return network.reshape(row.result, op.result.shape)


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
def pad_wide_windows(op: DepthwiseConvolution2d) -> Value | None:
    """depthwise(x) -> depthwise(pad(x)), when only its padding keeps it from the kernel."""
    if not has_wide_edges(op):
        return None
    (down, across), none = op.padding, (0, 0)
    padded = op.network.pad(op.input, [none, none, across, none])
    return op.network.rebuild(op, input=padded, padding=[down, none]).result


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


RULES = (column_as_row, repeat_channels, pad_wide_windows, channel_pad_as_concat, multiply_in_place)
