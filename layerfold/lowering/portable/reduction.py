from layerfold.dialect import Mean, TensorType
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.expressions import INT64, Expr
from layerfold.lowering.numerics import centered, saturate, weighted_sum
from layerfold.lowering.portable.generic import elementwise, fold_axes
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.numerics import product
from layerfold.signature import DType


def sum_dtype(type: TensorType, count: int) -> DType:
    """What holds the sum of `count` elements, less their zero point."""
    if not type.quantization:
        return FLOAT32
    return INT32 if 255 * count < 2**31 else INT64


@lower_op.register
def mean(op: Mean, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type
    dtype = sum_dtype(source, op.count)
    sums = fold_axes(
        lambda total, q: total + centered(q, source).to(dtype), x, op.reduced, dtype, 0
    )

    def finish(total: Expr) -> Expr:
        if not result.quantization:
            return total / op.count
        fixed = product(result, source.scale / op.count)
        return saturate(weighted_sum(fixed, total, largest_term=255 * op.count), result)

    return elementwise(finish, sums.reshape(result.shape), dtype=result.dtype)
