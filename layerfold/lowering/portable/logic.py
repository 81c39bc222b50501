import operator
from collections.abc import Callable

from layerfold.dialect import Bitwise, Comparison, LogicalBinary, Select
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
_BITWISE: dict[str, Callable[[Expr, Expr], Expr]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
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
def bitwise(op: Bitwise, left: Tensor, right: Tensor) -> Tensor:
    def combine(a: Expr, b: Expr) -> Expr:
        if op.operation in _BITWISE:
            return _BITWISE[op.operation](a, b)
        # In MLIR, a shift by more than this is undefined.
        most = 8 * a.dtype.itemsize - 1
        fits, count = (b >= 0) & (b <= most), b & most
        if op.operation == "left_shift":
            return where(fits, a << count, 0)
        return where(fits, a >> count, a >> most >> 1)

    return elementwise(combine, left, right, dtype=left.dtype)


@lower_op.register
def select(op: Select, *operands: Tensor) -> Tensor:
    return elementwise(lambda flag, a, b: where(flag > 0, a, b), *operands, dtype=operands[1].dtype)
