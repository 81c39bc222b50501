"""One TFLite operator, as its converter sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from layerfold.dialect import Network, Op, Quantization, TensorType, Value, constant_value, require
from layerfold.dialect.types import DTYPES, QUANTIZED_DTYPES
from layerfold.errors import NetworkError, UnsupportedError, blaming, quoted
from layerfold.importers.tflite.flatbuffer import Operator, Tensor, enumeration
from layerfold.signature import Array, Shape

Converter = TypeVar("Converter", bound=Callable[["Node"], Value | Sequence[Value]])

CONVERTERS: dict[str, Callable[["Node"], Value | Sequence[Value]]] = {}
"""The function that converts each supported operator, by its name in the schema."""


def converts(*names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def supports(condition: object, otherwise: str) -> None:
    """Refuse a valid form of an operator; `otherwise` completes "CONV_2D ...", say."""
    if not condition:
        raise UnsupportedError(otherwise)


def tensor_type(tensor: Tensor, shape: Shape | None = None) -> TensorType:
    supports(tensor.type in [dtype.name for dtype in DTYPES], f"with {tensor.type} tensors")
    supports(not tensor.is_sparse, "with sparse tensors")
    with blaming(f"tensor {quoted(tensor.name)}"):
        quantization = None
        # A bias has scales too, but they only repeat the input's times the weights'.
        if tensor.scales and np.dtype(tensor.type) in QUANTIZED_DTYPES:
            # Converters give a pruned channel the scale 0, which MLIR refuses.
            scales = [scale or float(np.finfo(np.float32).tiny) for scale in tensor.scales]
            axis = tensor.axis if len(scales) > 1 else None
            quantization = Quantization(scales, tensor.zero_points or 0, axis)
        return TensorType(tensor.shape if shape is None else shape, tensor.type, quantization)


@dataclass(frozen=True)
class Node:
    network: Network
    operator: Operator
    value_of: Callable[[Tensor], Value]

    @property
    def result_type(self) -> TensorType:
        """As the file declares it. Its shape may be stale: LiteRT infers shapes, and so do we."""
        return tensor_type(self.operator.outputs[0])

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        if not self.has(index) or (tensor := self.operator.inputs[index]) is None:
            raise NetworkError(f"its input {index} is missing")
        return tensor

    def input(self, index: int) -> Value:
        return self.value_of(self.tensor(index))

    def number(self, index: int) -> Value:
        """An input of arithmetic, which the dialect does on floats and on quantized tensors."""
        type = (value := self.input(index)).type
        supports(type.dtype.kind == "f" or type.quantization, f"with plain {type.dtype} tensors")
        return value

    def constant(self, index: int, role: str) -> Array:
        """The data of an input that becomes an attribute."""
        if (data := self.tensor(index).data) is None:
            data = constant_value(self.input(index))
        supports(data is not None, f"with its {role} computed at run time")
        return np.asarray(data)

    def integers(self, index: int, role: str) -> list[int]:
        data = self.constant(index, role)
        require(data.dtype.kind == "i", f"its {role} must be integers")
        return list(data.ravel().tolist())

    def integer(self, index: int, role: str) -> int:
        values = self.integers(index, role)
        require(len(values) == 1, f"its {role} must be one integer")
        return values[0]

    def pairs(self, index: int, role: str) -> list[tuple[int, int]]:
        values = self.integers(index, role)
        return list(zip(values[::2], values[1::2], strict=False))

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def member(self, name: str, enum: str) -> str:
        """An option that is a member of one of the schema's enums."""
        return enumeration(enum).get(self.option(name), str(self.option(name)))

    def move(self, kind: type[Op], *fields: Any, **named: Any) -> Value:
        """Build a layer whose result type follows from its operands."""
        return self.network.build(kind, *fields, name=self.operator.outputs[0].name, **named).result

    def compute(self, kind: type[Op], *fields: Any, **named: Any) -> Value:
        """Build a layer with the element type that the file gives this operator's result."""
        type = self.result_type
        return self.move(kind, *fields, dtype=type.dtype, quantization=type.quantization, **named)
