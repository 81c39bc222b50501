"""Block-quantized weights, in the one form that kernels take, and as plain arithmetic."""

import math

import numpy as np

from layerfold.dialect import (
    BlockwiseDequantize,
    BlockwiseFullyConnected,
    Value,
    constant_value,
    rule,
)
from layerfold.dialect.types import FLOAT32, INT32, UINT8
from layerfold.numerics.codes import LEAST_BLOCK, packed_codes, unpacked_codes
from layerfold.reference.interpreter import evaluate_op
from layerfold.support.integers import round_up


def _resized(x: Value, size: int) -> Value:
    """Cut or padded with zeros, along its last axis."""
    network, (*leading, own) = x.network, x.shape
    if own > size:
        return network.slice(x, [0] * x.rank, (*leading, size))
    return x if own == size else network.pad(x, [*[(0, 0)] * len(leading), (0, size - own)])


@rule
def whole_blocks(op: BlockwiseFullyConnected) -> Value | None:
    """blockwise_fully_connected(x, w) -> the same, with zeros in `x` to fill regular blocks."""
    network, (channels, blocks), bits = op.network, op.scales.shape, op.bits
    given = min(op.block_size, op.depth)
    size = round_up(given, max(LEAST_BLOCK, LEAST_BLOCK * 4 // bits))
    is_whole = (op.block_size, op.depth) == (size, blocks * size)
    codes = constant_value(op.codes)
    if codes is None or (is_whole and codes.shape[1] * 8 == op.depth * bits):
        return None
    x, leading = _resized(op.input, blocks * given), op.input.shape[:-1]
    if size == given:
        packed = _resized(op.codes, blocks * size * bits // 8)
    else:
        x = _resized(network.reshape(x, (*leading, blocks, given)), size)
        x = network.reshape(x, (*leading, blocks * size))
        spread, places = np.zeros((channels, blocks * size), UINT8), np.arange(op.depth)
        spread[:, places // given * size + places % given] = unpacked_codes(codes, bits)[:, places]
        packed = network.constant(packed_codes(spread, bits))
    return network.rebuild(op, input=x, codes=packed, block_size=size).result


@rule
def blockwise_product_as_fully_connected(op: BlockwiseFullyConnected) -> Value:
    """fully_connected(x, blockwise_dequantize(w))."""
    fields = op.codes, op.scales, op.zero_points, op.bits, op.block_size, op.depth
    return op.network.fully_connected(op.input, op.network.blockwise_dequantize(*fields), op.bias)


@rule
def blockwise_dequantize_as_arithmetic(op: BlockwiseDequantize) -> Value:
    """(table[byte] - zero_point) * scale, where the table has the codes in each byte."""
    network, known = op.network, [x for x in map(constant_value, op.operands) if x is not None]
    if len(known) == len(op.operands):  # A kernel can then pack them.
        return network.constant(evaluate_op(op, known)[0])
    *leading, blocks = op.scales.shape
    rows, size = math.prod(leading), min(op.block_size, op.depth)
    table = unpacked_codes(np.arange(256, dtype=UINT8)[:, None], op.bits).astype(FLOAT32)
    table = table if op.zero_points else table - (1 << op.bits - 1)
    codes = network.gather(
        network.constant(table), network.cast(op.codes, dtype=INT32), bounds="lenient"
    )
    codes = network.reshape(codes, (rows, math.prod(codes.shape[-2:])))
    codes = network.reshape(_resized(codes, blocks * size), (rows, blocks, size))
    if op.zero_points:
        codes -= network.reshape(network.cast(op.zero_points, dtype=FLOAT32), (rows, blocks, 1))
    y = codes * network.reshape(op.scales, (rows, blocks, 1))
    y = _resized(network.reshape(y, (rows, blocks * size)), op.depth)
    return network.reshape(y, op.result.shape)


EVERY_LOWERING = (whole_blocks,)

RULES = (*EVERY_LOWERING, blockwise_product_as_fully_connected, blockwise_dequantize_as_arithmetic)
