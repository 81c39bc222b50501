from typing import Any

import numpy as np

from layerfold.dialect import Blockwise, BlockwiseDequantize, BlockwiseFullyConnected
from layerfold.numerics.codes import unpacked_codes
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


def _weights(op: Blockwise, given: dict[str, Any]) -> Array:
    blocks = np.arange(op.depth) // op.block_size
    codes = unpacked_codes(given["codes"], op.bits)[..., : op.depth].astype(np.float32)
    zeros = given["zero_points"][..., blocks] if op.zero_points else 1 << op.bits - 1
    return np.asarray((codes - zeros) * given["scales"][..., blocks])


@compute.register
def blockwise_dequantize(op: BlockwiseDequantize, *operands: Array) -> Array:
    return _weights(op, op.grouped(operands))


@compute.register
def blockwise_fully_connected(op: BlockwiseFullyConnected, *operands: Array) -> Array:
    given = op.grouped(operands)
    sums = given["input"].astype(np.float64) @ _weights(op, given).T
    return np.asarray(sums + given["bias"] if op.bias else sums)
