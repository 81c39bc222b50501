from layerfold.dialect import Dequantize, Quantize
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import centered, from_real, linear, saturate, to_real
from layerfold.signature import Array


@compute.register
def quantize(op: Quantize, x: Array) -> Array:
    source, result = op.input.type, op.result.type
    if not source.quantization:
        return from_real(x, result)
    return saturate(linear(result, source.scale)(centered(x, source)), result)


@compute.register
def dequantize(op: Dequantize, x: Array) -> Array:
    return to_real(x, op.input.type)
