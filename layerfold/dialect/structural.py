"""Layers that give a graph its structure and compute nothing."""

from layerfold.dialect.op import Op, Value
from layerfold.dialect.types import TensorType
from layerfold.signature import Array


class Constant(Op, name="constant"):
    """A tensor known at compile time. If the result is quantized, `value` holds its codes."""

    value: Array

    def infer(self) -> TensorType:
        return TensorType(self.value.shape, self.value.dtype, self.declared.quantization)


def constant_value(value: Value) -> Array | None:
    """The data of a constant, as a read-only view; None for any other value."""
    return value.producer.value if isinstance(value.producer, Constant) else None
