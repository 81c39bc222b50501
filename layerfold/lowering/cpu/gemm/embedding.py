"""An embedding whose table is also a product's weights, as in language models that tie the two.

It reads its rows out of the packed weights, so that the model holds them once.
"""

import numpy as np

from layerfold.dialect import FullyConnected, Gather, Op, constant_value
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.cpu.family import KernelPlan
from layerfold.lowering.cpu.gemm.convolution import GemmPlan, packed_weights
from layerfold.lowering.emit.expressions import INDEX, Expr
from layerfold.lowering.emit.loops import block_start
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.emit.weights import Blob
from layerfold.lowering.kernels.factors import LEAST_SHARED_TABLE, centered_weights
from layerfold.lowering.portable.generic import element, position
from layerfold.lowering.portable.indexing import gathered


def shares(op: Gather, product: Op) -> bool:
    """Whether `product`, which has a kernel, has the rows of the table as its channels."""
    table = constant_value(op.input)
    if (
        table is None
        or table.nbytes < LEAST_SHARED_TABLE
        or not isinstance(product, FullyConnected)
    ):
        return False
    is_plain = op.input.rank == 2 and op.axis in (0, -2) and table.dtype == FLOAT32
    if not is_plain or product.weights.type.dtype != FLOAT32:
        return False
    weights = centered_weights(product)
    if weights.shape != table.shape:
        return False
    rows = (slice(first, first + 256) for first in range(0, len(table), 256))
    return all(np.array_equal(weights[x].view(INT32), table[x].view(INT32)) for x in rows)


def look_up(op: Gather, indices: Tensor, product: Op, plan: KernelPlan) -> Tensor:
    assert isinstance(product, FullyConnected)
    assert isinstance(plan, GemmPlan)
    packed, packing = packed_weights(product, plan)
    (count, depth), nr = op.input.shape, plan.tile.nr
    (blob := Blob()).add(packed, packing)
    shape = len(packed), depth, nr
    table = Tensor.parameter(blob, shape, FLOAT32) or Tensor.constant(packed.reshape(shape))

    def read(row: Expr) -> Expr:
        block = row.to(INDEX) // nr
        return element(table, block, position(3), row.to(INDEX) - block_start(block, count, nr))

    return gathered(op, indices, (1, 1, depth), read)
