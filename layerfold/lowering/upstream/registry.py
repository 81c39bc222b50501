from collections.abc import Sequence
from functools import singledispatch

from layerfold.dialect import Op
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable import lower_op


@singledispatch
def lower_upstream(op: Op, *operands: Tensor) -> Tensor | Sequence[Tensor]:
    """As `lower_op`, which serves every layer that has no function here."""
    return lower_op(op, *operands)
