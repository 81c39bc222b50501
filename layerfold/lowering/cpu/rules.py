"""Rules that bring layers into the forms that kernels take."""

from collections.abc import Iterable

from layerfold.dialect import (
    Convolution2d,
    DepthwiseConvolution2d,
    Recurrence,
    UnidirectionalSequenceLstm,
    Value,
    constant_value,
    rule,
)
from layerfold.dialect.ops.recurrent import GATES
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.depthwise import has_wide_edges
from layerfold.lowering.cpu.gemm.in_place import multiply_in_place
from layerfold.lowering.cpu.shuffle import shuffle_as_gather
from layerfold.lowering.kernels.factors import can_pack
from layerfold.lowering.kernels.rules import (
    channel_pad_as_concat,
    drop_reshapes,
    follow_before_squeeze,
    repeat_channels,
)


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
def pad_wide_windows(op: DepthwiseConvolution2d) -> Value | None:
    """depthwise(x) -> depthwise(pad(x)), when only its padding keeps it from the kernel."""
    if not has_wide_edges(op):
        return None
    (down, across), none = op.padding, (0, 0)
    padded = op.network.pad(op.input, [none, none, across, none])
    return op.network.rebuild(op, input=padded, padding=[down, none]).result


@rule
def lstm_as_recurrence(op: UnidirectionalSequenceLstm) -> list[Value] | None:
    """lstm(x) -> recurrence(fully_connected(x)), for floats with no norm and no projection."""
    is_plain = op.activation == "tanh" and not op.norm_weights and not op.projection_weights
    if not is_plain or op.gates != GATES or any(x.type.dtype != FLOAT32 for x in op.operands):
        return None
    network, gates = op.network, [op.gate(name) for name in ("input", "output", "forget", "cell")]

    def joined(values: Iterable[Value | None]) -> Value:
        return network.concat(list(filter(None, values)), 0)

    def by_time(x: Value) -> Value:
        return x if op.time_major else network.transpose(x, (1, 0, 2))

    weights, bias = joined(each.input for each in gates), joined(each.bias for each in gates)
    outputs, h, c = network.build(
        Recurrence,
        network.fully_connected(by_time(op.input), weights, bias),
        network.transpose(joined(each.recurrent for each in gates), (1, 0)),
        [op.output_state, op.cell_state],
        peepholes=joined(each.peephole for each in gates) if op.peephole_weights else None,
        cell_clip=op.cell_clip,
    ).results
    return [h, c, by_time(outputs)]


RULES = (
    column_as_row,
    repeat_channels,
    pad_wide_windows,
    channel_pad_as_concat,
    lstm_as_recurrence,
    multiply_in_place,
    shuffle_as_gather,
    follow_before_squeeze,
    drop_reshapes,
)
