from layerfold.dialect import (
    Conversion,
    Dequantize,
    FakeQuantization,
    Quantization,
    Quantize,
    TensorType,
)
from layerfold.numerics.quantization import (
    centered,
    converted,
    from_real,
    linear,
    saturate,
    to_real,
)
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def quantize(op: Quantize, x: Array) -> Array:
    source, result = op.input.type, op.result.type
    if not source.quantization:
        return from_real(x, result)
    return saturate(linear(result, source)(centered(x, source)), result)


@compute.register
def dequantize(op: Dequantize, x: Array) -> Array:
    return to_real(x, op.input.type)


@compute.register
def conversion(op: Conversion, x: Array) -> Array:
    return converted(x, op.result.type)


@compute.register
def fake_quantization(op: FakeQuantization, x: Array) -> Array:
    type = TensorType(x.shape, "uint8", Quantization(op.scale, op.zero_point))
    codes = from_real(x, type)
    return to_real(codes, type) if op.dequantize else codes
