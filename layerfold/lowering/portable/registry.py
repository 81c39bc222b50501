from functools import singledispatch

from layerfold.dialect import Op
from layerfold.errors import UnsupportedError
from layerfold.lowering.tensors import Tensor


@singledispatch
def lower_op(op: Op, *operands: Tensor) -> Tensor:
    """Emit `op` on these operands. Its result is never empty: such ops are left out."""
    raise UnsupportedError(f"{op} has no lowering", [f"nn.{op.mnemonic}"])
