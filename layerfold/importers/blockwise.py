"""Weights that are quantized in blocks, and the rules that keep them packed in their layers."""

import numpy as np

from layerfold.dialect import (
    BlockwiseDequantize,
    Cast,
    FullyConnected,
    Gather,
    Permutation,
    Value,
    rule,
)
from layerfold.dialect.requirements import unified_shapes
from layerfold.dialect.types import FLOAT32, HALVES, UINT8
from layerfold.numerics.codes import packed_codes
from layerfold.support.signature import Array


def dequantized_blocks(
    scales: Value, codes: Array, zero_points: Array | None, bits: int, block_size: int
) -> Value:
    """Along the last axis. The `codes` and the `zero_points` are not packed, and may be signed."""
    network, middle = scales.network, 1 << bits - 1
    shift = np.uint8(middle * (codes.dtype.kind == "i"))
    points = (np.zeros(1, UINT8) if zero_points is None else zero_points).view(UINT8) + shift
    if zero_points is None:
        points = np.broadcast_to(points, scales.shape)
    own = None if (points == middle).all() else network.constant(points)
    packed = network.constant(packed_codes(codes.view(UINT8) + shift, bits))
    return network.blockwise_dequantize(packed, scales, own, bits, block_size, codes.shape[-1])


def multiplied_by_blocks(
    x: Value, w: BlockwiseDequantize, bias: Value | None, quantizes_input: bool = False
) -> Value:
    unified_shapes(x.shape[-1:], (w.depth,), f"the weights need {w.depth} channels, not {x.type}")
    fields = w.codes, w.scales, w.zero_points, bias, w.bits, w.block_size, quantizes_input
    return x.network.blockwise_fully_connected(
        x.network.respelled(x, (*x.shape[:-1], w.depth)), *fields
    )


def gathered_blocks(w: BlockwiseDequantize, indices: Value, axis: int, bounds: str) -> Value:
    """Whole rows. The first gather checks the indices for all."""
    network, (codes, *others) = w.network, w.operands
    rows = [network.gather(x, indices, axis, bounds="lenient") for x in others]
    return network.rebuild(w, [network.gather(codes, indices, axis, bounds=bounds), *rows]).result


def _unrounded(x: Value) -> Value:
    """Products may do without the rounding to 16 bits and back."""
    while isinstance(op := x.producer, Cast) and op.input.type.dtype in (FLOAT32, *HALVES):
        x = op.input
    return x


@rule
def multiply_packed(op: FullyConnected) -> Value | None:
    """fully_connected(x, blockwise_dequantize(w)) -> blockwise_fully_connected(x, w)."""
    weights, axis = _unrounded(op.weights), op.channel_axis
    while isinstance(turn := weights.producer, Permutation):
        weights, axis = _unrounded(turn.input), turn.order[axis]
    if not isinstance(w := weights.producer, BlockwiseDequantize) or axis:
        return None
    return multiplied_by_blocks(op.input, w, op.bias)


@rule
def gather_packed(op: Gather) -> Value | None:
    """gather(blockwise_dequantize(w)) -> blockwise_dequantize(gather(w)), for whole rows."""
    w, is_across = op.input.producer, op.batch_dims or op.axis in (-1, op.input.rank - 1)
    if not isinstance(w, BlockwiseDequantize) or is_across:
        return None
    return gathered_blocks(w, op.indices, op.axis, op.bounds)


RULES = (multiply_packed, gather_packed)
