"""An embedding whose table is also a product's weights, as in language models that tie the two.

It reads its rows out of the packed weights, so that the model holds them once.
"""

import numpy as np

from layerfold.dialect import BlockwiseFullyConnected, FullyConnected, Gather, Op, constant_value
from layerfold.dialect.types import FLOAT32, UINT8
from layerfold.lowering.cpu.gemm.blockwise import BlockwisePlan
from layerfold.lowering.cpu.gemm.convolution import GemmPlan
from layerfold.lowering.emit.expressions import INDEX, Expr
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.emit.weights import Blob
from layerfold.lowering.kernels.factors import LEAST_SHARED_TABLE, centered_weights
from layerfold.lowering.kernels.panels import Panels
from layerfold.lowering.portable.generic import element, position
from layerfold.lowering.portable.indexing import gathered
from layerfold.lowering.portable.quantization import converter
from layerfold.support.signature import Array

PackingPlan = GemmPlan | BlockwisePlan


def _matrices(product: Op) -> list[Array]:
    """Those that its kernel packs, each with a row for each channel."""
    if isinstance(product, BlockwiseFullyConnected):
        given = filter(None, (product.codes, product.scales, product.zero_points))
        return [np.asarray(constant_value(x)) for x in given]
    is_plain = isinstance(product, FullyConnected) and product.weights.type.dtype == FLOAT32
    return [centered_weights(product)] if is_plain and isinstance(product, FullyConnected) else []


def _is_same(table: Array, matrix: Array) -> bool:
    if (table.shape, table.dtype) != (matrix.shape, matrix.dtype):
        return False
    rows, bits = (slice(i, i + 256) for i in range(0, len(table), 256)), f"u{table.itemsize}"
    return all(np.array_equal(matrix[x].view(bits), table[x].view(bits)) for x in rows)


def shares(op: Gather, product: Op) -> bool:
    """Whether `product`, which has a kernel, has the rows of the table as its channels."""
    table = constant_value(op.input)
    if table is None or table.nbytes < LEAST_SHARED_TABLE or op.input.type.quantization:
        return False
    is_plain = table.ndim == 2 and op.axis in (0, -2) and table.dtype in (FLOAT32, UINT8)
    return is_plain and any(_is_same(table, each) for each in _matrices(product))


def look_up(op: Gather, indices: Tensor, product: Op, plan: PackingPlan) -> Tensor:
    table = np.asarray(constant_value(op.input))
    if isinstance(plan, BlockwisePlan):
        is_codes = _is_same(table, _matrices(product)[0])
        panels = plan.panels(table, is_codes)
    else:
        panels = Panels(matrix=table, dtype=plan.weight_dtype, nr=plan.tile.nr)
    packed, packing = panels.packed()
    (blob := Blob()).add(packed, packing)
    stored = Tensor.parameter(blob, packed.shape, packed.dtype) or Tensor.constant(packed)

    def read(row: Expr) -> Expr:
        found = element(stored, *panels.place(row.to(INDEX), position(3)))
        return converter(packed.dtype, table.dtype)(found)

    return gathered(op, indices, (1, 1, table.shape[1]), read)
