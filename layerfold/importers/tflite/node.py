"""One TFLite operator, as its converter sees it."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import ArrayLike, DTypeLike

from layerfold.dialect import (
    Cast,
    Constant,
    Network,
    Op,
    Quantization,
    TensorType,
    Value,
    constant_value,
    require,
)
from layerfold.dialect.types import CODES, DTYPES
from layerfold.errors import NetworkError, blaming, quoted
from layerfold.importers.refusals import supports
from layerfold.importers.sizes import Element, SizeEvaluator
from layerfold.importers.tflite.flatbuffer import Operator, Tensor, enumeration
from layerfold.importers.values import cast, counting
from layerfold.reference.folding import as_constants
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array, Shape

if TYPE_CHECKING:
    from layerfold.importers.tflite.graph import GraphImporter

Converter = TypeVar("Converter", bound=Callable[["Node"], Value | Sequence[Value]])

CONVERTERS: dict[str, Callable[["Node"], Value | Sequence[Value]]] = {}
"""The function that converts each supported operator, by its name in the schema."""

_KNOWN = {"complex64", *(dtype.name for dtype in DTYPES)}


def converts(*names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def refuse_unsupported(*parts: Operator | Tensor | None) -> None:
    """Name all that the file says of these which layerfold does not follow."""
    found = dict.fromkeys(what for part in parts if part for what in part.unsupported)
    supports(not found, f"with {' and '.join(found)}")


def tensor_type(tensor: Tensor, shape: Shape | None = None, wide: bool = False) -> TensorType:
    """Only if it is `wide` is int32 quantized: a bias has scales too, but they are implied."""
    shape = tensor.shape if shape is None else shape
    refuse_unsupported(tensor)
    supports(not tensor.blocks, "with blockwise quantization")
    supports(tensor.type in _KNOWN, f"with {tensor.type} tensors")
    with blaming(f"tensor {quoted(tensor.name)}"):
        if tensor.type == "complex64":
            return TensorType((*shape, 2))
        quantization = None
        if tensor.scales and (np.dtype(tensor.type) in CODES or (wide and tensor.type == "int32")):
            # Converters give a pruned channel the scale 0, which MLIR refuses.
            scales = [scale or float(np.finfo(np.float32).tiny) for scale in tensor.scales]
            axis = tensor.axis if len(scales) > 1 else None
            quantization = Quantization(scales, tensor.zero_points or 0, axis)
        return TensorType(shape, tensor.type, quantization)


def relabelled(value: Value, type: TensorType, name: str) -> Value:
    """The same codes with the quantization of `type`. LiteRT copies them, whatever they mean."""
    if value.type.quantization == type.quantization:
        return value
    return value.network.cast(value, name=name, quantization=type.quantization)


@dataclass(frozen=True)
class Node:
    graph: "GraphImporter"
    operator: Operator

    @property
    def network(self) -> Network:
        return self.graph.network

    @property
    def evaluator(self) -> SizeEvaluator:
        return self.graph.shared.evaluator.sizes

    @property
    def name(self) -> str:
        """Its layers are named after the tensor that it writes first."""
        return self.operator.outputs[0].name if self.operator.outputs else self.operator.name

    @property
    def result_type(self) -> TensorType:
        """As the file declares it. Its shape may be stale: LiteRT infers shapes, and so do we."""
        require(self.operator.outputs, "it has no output")
        return tensor_type(self.operator.outputs[0])

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        if not self.has(index) or (tensor := self.operator.inputs[index]) is None:
            raise NetworkError(f"its input {index} is missing")
        return tensor

    def input(self, index: int) -> Value:
        return self.graph.value_of(self.tensor(index))

    def optional(self, index: int) -> Value | None:
        return self.input(index) if self.has(index) else None

    @property
    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.operator.inputs))]

    def number(self, index: int) -> Value:
        """An input of arithmetic, which the dialect does not do on plain integers."""
        type = (value := self.input(index)).type
        supports(type.is_float or type.quantization, f"with plain {type.dtype} tensors")
        return value

    def weights(self, index: int, x: Value) -> Value:
        """Weights for `x`. Beside floats, old converters called their signed bytes uint8."""
        weights = self.number(index)
        if x.type.is_float and weights.type.dtype == "uint8" and weights.type.axis is None:
            supports(not weights.type.zero_point, "with a zero point in uint8 weights for floats")
            quantization = Quantization(weights.type.scale)
            return self.move(Cast, weights, dtype="int8", quantization=quantization)
        return weights

    def known(self, index: int) -> Array | None:
        """The data of an input, unless it is computed at run time."""
        data = self.tensor(index).data
        return constant_value(self.input(index)) if data is None else data

    def constant(self, index: int, role: str) -> Array:
        """The data of an input that becomes an attribute."""
        data = self.known(index)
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

    def elements(self, index: int, role: str) -> list[Element]:
        """As `integers`, but each may be an open size, or known only when the model runs."""
        if self.known(index) is not None:
            return list(self.integers(index, role))
        return self.evaluator.elements(self.input(index), role)

    def sizes(self, index: int, role: str) -> list[int]:
        """The same, with a new open size for each that depends on data."""
        return [self.evaluator.defined(each, "size") for each in self.elements(index, role)]

    def size(self, index: int, role: str) -> int:
        values = self.sizes(index, role)
        require(len(values) == 1, f"its {role} must be one integer")
        return values[0]

    def pairs(self, index: int, role: str) -> list[tuple[int, int]]:
        values = self.sizes(index, role)
        return list(zip(values[::2], values[1::2], strict=False))

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def custom_options(self, **defaults: Any) -> dict[str, Any]:
        """Each has its default's type. One that is given a type instead is required."""
        try:
            given = dict(flexbuffers.Loads(self.operator.custom_options))
            return {
                name: kind(given[name])
                if isinstance(kind, type)
                else type(kind)(given.get(name, kind))
                for name, kind in defaults.items()
            }
        except KeyError as error:
            raise NetworkError(f"its option {error} is missing") from None
        except (struct.error, IndexError, OverflowError, RuntimeError, TypeError, ValueError):
            raise NetworkError("its options are damaged") from None

    def member(self, name: str, enum: str) -> str:
        """An option that is a member of one of the schema's enums."""
        members, value = enumeration(enum), self.option(name)
        supports(value in members, f"with an unknown {enum} ({value})")
        return members[value]

    def build(self, kind: type[Op], *fields: Any, **named: Any) -> tuple[Value, ...]:
        """The results of a new layer or, if they can be known now, constants."""
        op = self.network.build(kind, *fields, name=self.name, **named)
        if (constants := as_constants(op)) is None:
            return op.results
        self.network.erase(op)
        return tuple(constants)

    def move(self, kind: type[Op], *fields: Any, **named: Any) -> Value:
        """Build a layer whose result type follows from its operands."""
        return self.build(kind, *fields, **named)[0]

    def compute(self, kind: type[Op], *fields: Any, **named: Any) -> Value:
        """Build a layer with the element type that the file gives this operator's result."""
        type = self.result_type
        return self.move(kind, *fields, dtype=type.dtype, quantization=type.quantization, **named)

    def literal(self, numbers: ArrayLike, dtype: DTypeLike) -> Value:
        """A list of sizes may have open ones."""
        if is_open(numbers):
            sizes = np.array(numbers, object)
            return cast(self.network.sizes(sizes.ravel().tolist(), sizes.shape), dtype)
        return self.move(Constant, np.asarray(numbers, dtype))

    def counting(self, count: int, dtype: DTypeLike) -> Value:
        return counting(self.network, count, dtype)
