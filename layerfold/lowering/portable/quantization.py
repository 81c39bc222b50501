from layerfold.dialect import Dequantize, Quantize
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.expressions import Expr
from layerfold.lowering.numerics import centered, nearest_steps, saturate, weighted_sum
from layerfold.lowering.portable.generic import elementwise
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.numerics import linear


@lower_op.register
def quantize(op: Quantize, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type

    def from_float(real: Expr, scale: Expr, zero_point: Expr) -> Expr:
        return saturate(nearest_steps(real, scale), result, zero_point)

    def from_code(code: Expr) -> Expr:
        return saturate(weighted_sum(linear(result, source.scale), centered(code, source)), result)

    if not source.quantization:
        parameters = map(Tensor.constant, (result.scales, result.zero_points))
        return elementwise(from_float, x, *parameters, dtype=result.dtype)
    # Between int8 and uint8, converters keep the scale and move the codes by 128.
    moved = result.limits[0] - source.limits[0]
    if moved and (result.scale, result.zero_point) == (source.scale, source.zero_point + moved):
        return elementwise(lambda code: (code ^ 0x80).to(result.dtype), x, dtype=result.dtype)
    return elementwise(from_code, x, dtype=result.dtype)


@lower_op.register
def dequantize(op: Dequantize, x: Tensor) -> Tensor:
    def to_float(code: Expr, scale: Expr, zero_point: Expr) -> Expr:
        return (code.to(INT32) - zero_point).to(FLOAT32) * scale

    parameters = map(Tensor.constant, (op.input.type.scales, op.input.type.zero_points))
    return elementwise(to_float, x, *parameters, dtype=FLOAT32)
