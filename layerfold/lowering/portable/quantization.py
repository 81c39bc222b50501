from functools import partial

import numpy as np

from layerfold.dialect import Conversion, Dequantize, Quantize
from layerfold.dialect.types import BOOL, FLOAT16, FLOAT32, INT32, INT64
from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.quantization import (
    centered,
    clamp,
    from_real,
    nearest_steps,
    saturate,
    to_real,
    weighted_sum,
)
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import elementwise
from layerfold.lowering.portable.registry import Formula, formula, lower_op
from layerfold.numerics.quantization import linear
from layerfold.support.signature import BFLOAT16, DType, is_float


@formula.register
def quantize(op: Quantize) -> Formula | None:
    source, result = op.input.type, op.result.type
    if not source.quantization:
        return partial(from_real, type=result) if result.axis is None else None
    # Between int8 and uint8, converters keep the scale and move the codes by 128.
    moved = result.limits[0] - source.limits[0]
    is_moved = (result.scale, result.zero_point) == (source.scale, source.zero_point + moved)
    if abs(moved) == 128 and is_moved:
        return lambda code: (code ^ 0x80).to(result.dtype)
    return lambda code: saturate(
        weighted_sum(linear(result, source), centered(code, source)), result
    )


@formula.register
def dequantize(op: Dequantize) -> Formula | None:
    return partial(to_real, type=op.input.type) if op.input.type.axis is None else None


@lower_op.register
def converted(op: Quantize | Dequantize | Conversion, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type

    def from_float(real: Expr, scale: Expr, zero_point: Expr) -> Expr:
        return saturate(nearest_steps(real, scale), result, zero_point)

    def to_float(code: Expr, scale: Expr, zero_point: Expr) -> Expr:
        dtype = INT64 if code.dtype == INT32 else INT32
        return (code.to(dtype) - zero_point.to(dtype)).to(FLOAT32) * scale

    if isinstance(op, Conversion) and source.dtype == result.dtype:
        return x
    if body := formula(op):
        return elementwise(body, x, dtype=result.dtype)
    body, type = (to_float, source) if source.quantization else (from_float, result)
    parameters = map(Tensor.constant, (type.scales, type.zero_points))
    return elementwise(body, x, *parameters, dtype=result.dtype)


@formula.register
def conversion(op: Conversion) -> Formula:
    return converter(op.input.type.dtype, op.result.type.dtype)


def converter(source: DType, dtype: DType) -> Formula:
    def convert(number: Expr) -> Expr:
        if source == BFLOAT16:
            number = (number.to(INT32) << 16).view(FLOAT32)
        elif source == FLOAT16:
            number = _from_float16(number)
        elif is_float(source) or is_float(dtype):
            number = number.to(FLOAT32)
        if dtype == BOOL:  # By its bits: to a CPU that flushes them, subnormals equal zero.
            return ~(number.view(INT32) << 1 if is_float(source) else number).equals(0)
        if dtype == BFLOAT16:
            return _bfloat16(number)
        if dtype == FLOAT16:
            return _float16(number)
        return (
            _truncated(number, dtype)
            if is_float(source) and not is_float(dtype)
            else number.to(dtype)
        )

    return (lambda same: same) if source == dtype else convert


# Without F16C, x86 flushes float16's subnormals. They count in the last bit of float32's 0.5.
_HALF = 0x3F000000


def _from_float16(x: Expr) -> Expr:
    bits = x.view(np.uint16).to(INT32)
    small = (bits & 0x3FF | _HALF).view(FLOAT32) - 0.5
    small = (small.view(INT32) | bits >> 15 << 31).view(FLOAT32)
    return where((bits & 0x7C00).equals(0), small, x.to(FLOAT32))


def _float16(x: Expr) -> Expr:
    small = (abs(x) + 0.5).view(INT32) - _HALF | x.view(INT32) >> 16 & 0x8000
    return where(abs(x) < 2**-14, small.to(np.uint16).view(FLOAT16), x.to(FLOAT16))


def _bfloat16(x: Expr) -> Expr:
    bits = x.view(INT32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return where(x.equals(x), nearest, 0x7FC0).to(np.uint16)


def _truncated(x: Expr, dtype: DType) -> Expr:
    """x86 and Arm convert what is out of range differently, so nothing is."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    below = float(np.nextafter(np.float32(high + 1), np.float32(0)))
    inside = clamp(where(x.equals(x), x, 0), low, below).to(INT64 if dtype == INT64 else INT32)
    return where(x > below, inside.like(high), inside).to(dtype)
