import math

from layerfold.dialect import Softmax
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.quantization import from_real, to_real
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import elementwise, fold_axes, sum_axes
from layerfold.lowering.portable.registry import lower_op


@lower_op.register
def softmax(op: Softmax, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type
    axes = [source.normalize(op.axis)]
    real = elementwise(lambda element: to_real(element, source), x, dtype=FLOAT32)
    peaks = fold_axes(Expr.maximum, real, axes, FLOAT32, -math.inf)
    powers = elementwise(
        lambda each, peak: ((each - peak) * op.beta).apply("math.exp"), real, peaks, dtype=FLOAT32
    )
    sums = sum_axes(lambda power: power, powers, axes, FLOAT32)
    return elementwise(
        lambda power, total: from_real(power / total, result), powers, sums, dtype=result.dtype
    )
