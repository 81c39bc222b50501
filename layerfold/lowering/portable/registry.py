from collections.abc import Callable, Sequence
from functools import singledispatch

from layerfold.dialect import Op
from layerfold.errors import UnsupportedError
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.tensors import Tensor

Formula = Callable[..., Expr]


@singledispatch
def lower_op(op: Op, *operands: Tensor) -> Tensor | Sequence[Tensor]:
    """Emit `op` on these operands. Some result has elements: `decompose` removes the others."""
    raise UnsupportedError(f"{op} has no lowering", [f"nn.{op.mnemonic}"])


@singledispatch
def formula(op: Op) -> Formula | None:
    """An element of its result from one of each operand; or a vector of them, as kernels need."""
    return None


def has_portable_lowering(op: Op) -> bool:
    return lower_op.dispatch(type(op)) is not lower_op.dispatch(object)
