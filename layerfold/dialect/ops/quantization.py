"""Layers that change how numbers are stored."""

import math
from typing import ClassVar

from layerfold.dialect.axes import Elementwise
from layerfold.dialect.op import Operand, Verbatim
from layerfold.dialect.types import CODES, FLOAT16, FLOAT32, INT8, TensorType, require
from layerfold.support.signature import DType


class Quantize(Elementwise, name="quantize"):
    """The nearest codes of the result's type, for floats or for codes of another type.

    From floats, the result is int8 unless `dtype` says otherwise, and may be quantized per axis.
    Only codes convert to quantized int32.
    """

    input: Operand

    def infer(self) -> TensorType:
        source = self.input.type
        if source.is_float:
            result = self.quantized(source.shape, INT8)
            require(result.dtype in CODES, "floats are quantized to 8 or 16 bits")
            return result
        require(source.quantization, f"the input must be floats or codes, not {source}")
        result = self.quantized(source.shape, source.dtype)
        require(source.axis is result.axis is None, "codes are only requantized per tensor")
        return result


class Dequantize(Elementwise, name="dequantize"):
    """The numbers that codes or 16-bit floats stand for, in float32 unless `dtype` is given."""

    input: Operand

    def infer(self) -> TensorType:
        source = self.input.type
        packed = source.quantization or (source.is_float and source.dtype != FLOAT32)
        require(packed, f"the input is not quantized: {source}")
        result = TensorType(source.shape, self.declared_dtype(FLOAT32))
        require(result.is_float, "its result must be a float type")
        return result


class Conversion(Elementwise, Verbatim):
    """The stored numbers in another type, whatever their quantization says that they mean."""

    input: Operand


class Cast(Conversion, name="cast"):
    """The stored numbers as `dtype`. It ignores scales, and `quantization` only labels its result.

    Floats become integers by rounding towards zero and saturating, and NaN becomes 0. Integers
    wrap around into narrower ones. Anything but zero is true.
    """

    def infer(self) -> TensorType:
        dtype = self.declared_dtype(self.input.type.dtype)
        return TensorType(self.input.shape, dtype, self.declared.quantization)


class FloatConversion(Conversion):
    """A cast between two float types that its name fixes."""

    ends: ClassVar[tuple[DType, DType]]

    def infer(self) -> TensorType:
        source, result = self.ends
        require(self.input.type.dtype == source, f"it needs {source}, not {self.input.type}")
        return TensorType(self.input.shape, result)


class ConvertFp16ToFp32(FloatConversion, name="convert_fp16_to_fp32"):
    """float16 as float32, exactly."""

    ends = FLOAT16, FLOAT32


class ConvertFp32ToFp16(FloatConversion, name="convert_fp32_to_fp16"):
    """float32 as the nearest float16. What is too large for it becomes infinite."""

    ends = FLOAT32, FLOAT16


class FakeQuantization(Elementwise, name="fake_quantization"):
    """Floats rounded to the uint8 codes that span `min` to `max`, and given as floats.

    As in Arm NN, the result is the code itself. With `dequantize`, it is what the code stands for.
    """

    input: Operand
    min: float = -6.0
    max: float = 6.0
    dequantize: bool = False

    @property
    def scale(self) -> float:
        return (self.max - self.min) / 255

    @property
    def zero_point(self) -> int:
        return math.trunc(-self.min * 255 / (self.max - self.min))

    def infer(self) -> TensorType:
        require(self.input.type.is_float, f"it needs floats, not {self.input.type}")
        spans = -math.inf < self.min <= 0 <= self.max < math.inf and self.scale > 1e-37
        require(spans, "min and max must be finite, differ, and have zero between them")
        return self.input.type
