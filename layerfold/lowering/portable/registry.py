from collections.abc import Sequence
from functools import singledispatch

from layerfold.dialect import Op
from layerfold.errors import UnsupportedError
from layerfold.lowering.tensors import Tensor


@singledispatch
def lower_op(op: Op, *operands: Tensor) -> Tensor | Sequence[Tensor]:
    """Emit `op` on these operands. Some result has elements: `decompose` removes the others."""
    raise UnsupportedError(f"{op} has no lowering", [f"nn.{op.mnemonic}"])
