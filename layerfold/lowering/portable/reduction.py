import math
from collections.abc import Callable

from layerfold.dialect import Reduction, TensorType
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.expressions import INT64, Expr
from layerfold.lowering.numerics import centered, from_real, saturate, to_real, weighted_sum
from layerfold.lowering.portable.generic import elementwise, fold_axes
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.reduction import rescaling
from layerfold.signature import DType

# Each operation's step, and where it starts for floats and for centred codes.
_FOLDS: dict[str, tuple[Callable[[Expr, Expr], Expr], float, int]] = {
    "max": (Expr.maximum, -math.inf, -255),
    "mean": (Expr.__add__, 0, 0),
    "min": (Expr.minimum, math.inf, 255),
    "prod": (Expr.__mul__, 1, 1),
    "sum": (Expr.__add__, 0, 0),
}


def sum_dtype(type: TensorType, count: int) -> DType:
    """What holds the sum of `count` elements, less their zero point."""
    if not type.quantization:
        return FLOAT32
    return INT32 if 255 * count < 2**31 else INT64


@lower_op.register
def reduction(op: Reduction, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type
    combine, real_start, code_start = _FOLDS[op.kind]
    in_float = not result.quantization or op.kind == "prod"
    dtype, start = (FLOAT32, real_start) if in_float else (sum_dtype(source, op.count), code_start)

    def step(total: Expr, element: Expr) -> Expr:
        return combine(total, (to_real if in_float else centered)(element, source).to(dtype))

    def finish(total: Expr) -> Expr:
        if in_float:
            return from_real(total / op.count if op.kind == "mean" else total, result)
        return saturate(weighted_sum(rescaling(op), total, largest_term=255 * op.count), result)

    folded = fold_axes(step, x, op.reduced, dtype, start)
    return elementwise(finish, folded.reshape(result.shape), dtype=result.dtype)
