"""Layers between real numbers and codes."""

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import FLOAT32, INT8, TensorType, require


class Quantize(Op, name="quantize"):
    """The nearest codes of the result's type, for floats or for codes of another type.

    From floats, the result is int8 unless `dtype` says otherwise, and may be quantized per axis.
    """

    input: Operand

    def infer(self) -> TensorType:
        if self.input.type.dtype == FLOAT32:
            return self.quantized(self.input.shape, INT8)
        return self.computed(self.input.shape, self.input)


class Dequantize(Op, name="dequantize"):
    """The float32 numbers that codes stand for."""

    input: Operand

    def infer(self) -> TensorType:
        require(self.input.type.quantization, f"the input is not quantized: {self.input.type}")
        return TensorType(self.input.shape)
