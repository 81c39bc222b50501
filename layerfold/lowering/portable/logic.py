from collections.abc import Callable

from layerfold.dialect import Comparison, LogicalBinary, Select
from layerfold.dialect.types import BOOL
from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.quantization import to_real
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import elementwise
from layerfold.lowering.portable.registry import lower_op

_COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "equal": Expr.equals,
    "greater": Expr.__gt__,
    "greater_equal": Expr.__ge__,
    "less": Expr.__lt__,
    "less_equal": Expr.__le__,
    "not_equal": lambda a, b: ~a.equals(b),
}


@lower_op.register
def comparison(op: Comparison, left: Tensor, right: Tensor) -> Tensor:
    def compare(a: Expr, b: Expr) -> Expr:
        return _COMPARISONS[op.operation](to_real(a, op.left.type), to_real(b, op.right.type))

    return elementwise(compare, left, right, dtype=BOOL)


@lower_op.register
def logical_binary(op: LogicalBinary, left: Tensor, right: Tensor) -> Tensor:
    return elementwise(
        lambda a, b: a & b if op.operation == "and" else a | b, left, right, dtype=BOOL
    )


@lower_op.register
def select(op: Select, *operands: Tensor) -> Tensor:
    return elementwise(lambda flag, a, b: where(flag > 0, a, b), *operands, dtype=operands[1].dtype)
