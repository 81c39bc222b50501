"""Where the matrices of a batched product lie."""

import math
from collections.abc import Sequence

from layerfold.dialect import BatchMatMul, Op, constant_value
from layerfold.dialect.axes import Order, inverse
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.expressions import Index
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.support.dimensions import is_open


def is_batched_product(op: Op) -> bool:
    """Of two computed tensors. Codes are multiplied as floats, where that is exact."""
    if not isinstance(op, BatchMatMul) or op.perms[2][-1] != op.result.rank - 1:
        return False
    types = [x.type for x in (op.left, op.right, op.result)]
    is_fixed = not is_open((op.depth, op.result.shape[-1]))
    is_exact = is_fixed and op.depth * 255**2 < 2**24
    is_exact &= all(t.quantization and t.dtype in BYTES for t in types)
    is_computed = constant_value(op.right) is None
    return is_computed and (is_exact or types[2].dtype == FLOAT32)


def _strides(shape: Sequence[int], perm: Order, rank: int) -> list[int]:
    """Of each axis after `perm`, with more in front up to `rank`. One that broadcasts has 0."""
    own = [math.prod(shape[axis + 1 :]) * int(shape[axis] != 1) for axis in perm]
    return [0] * (rank - len(own)) + own


def operand_strides(op: BatchMatMul) -> list[list[int]]:
    """Of each operand, with the matrices last and as they are multiplied."""
    found = []
    for (x, is_transposed, _), perm in zip(op.sides, op.perms, strict=False):
        *batch, down, across = _strides(x.shape, perm, op.result.rank)
        found.append([*batch, *((across, down) if is_transposed else (down, across))])
    return found


def result_strides(op: BatchMatMul) -> list[int]:
    return _strides(op.result.shape, inverse(op.perms[2]), op.result.rank)


def matrix_start(matrix: Index, batch: Sequence[int], strides: Sequence[int]) -> Index:
    start: Index = 0
    for axis, size in enumerate(batch):
        start += matrix // math.prod(batch[axis + 1 :]) % size * strides[axis]
    return start
