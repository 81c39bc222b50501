"""One NNAPI operation, as its converter sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from layerfold.dialect import Network, Op, Quantization, TensorType, Value, require
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.importers.nnapi.signatures import Signature
from layerfold.importers.nnapi.types import Operand, OperandType, Operation
from layerfold.importers.refusals import supports
from layerfold.importers.values import cast
from layerfold.support.signature import Array, Shape

if TYPE_CHECKING:
    from layerfold.importers.nnapi.graph import Scope

Results = Value | Sequence[Value]
Function = TypeVar("Function", bound=Callable[["Node"], Results])


class Converter(NamedTuple):
    function: Callable[["Node"], Results]
    signature: Signature


CONVERTERS: dict[str, Converter] = {}

FUSED_BOUNDS = {1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
_LAST_CODE = 0xFFFF


def converts(
    names: str, forms: str, types: str = "A", rank: int | None = None
) -> Callable[[Function], Function]:
    """`names` are separated by spaces, and the rest is their `Signature`."""

    def register(function: Function) -> Function:
        converter = Converter(function, Signature(forms, types, rank))
        CONVERTERS.update(dict.fromkeys(names.split(), converter))
        return function

    return register


def tensor_type(operand: Operand, shape: Shape = ()) -> TensorType:
    """A bias's scale is implied. The dialect has no uint16, so such codes travel as their bits."""
    if operand.type == OperandType.TENSOR_QUANT16_ASYMM:
        return TensorType(shape, "int16")
    supports(operand.type != OperandType.UINT32, "with UINT32 operands")
    quantization = None
    if operand.channel_quant:
        axis, scales = operand.channel_quant
        quantization = Quantization(scales, 0, axis)
    elif "QUANT" in operand.type.name:
        quantization = Quantization(operand.scale, operand.zero_point)
    return TensorType(shape, operand.type.dtype, quantization)


def _stored(y: Value, operand: Operand) -> Value:
    network, type = y.network, tensor_type(operand, y.shape)
    if operand.type == OperandType.TENSOR_QUANT16_ASYMM:
        codes = network.floor(y / operand.scale + (operand.zero_point + 0.5))
        y = cast(network.activation(codes, "clamp", 0, _LAST_CODE), INT32)
    return network.quantize(y, result=type) if type.quantization else cast(y, type.dtype)


@dataclass(frozen=True)
class Node:
    scope: "Scope"
    operation: Operation
    name: str

    @property
    def network(self) -> Network:
        return self.scope.network

    @property
    def evaluator(self) -> ConstantEvaluator:
        return self.scope.evaluator

    @property
    def operator(self) -> str:
        return self.operation.type

    @property
    def count(self) -> int:
        return len(self.operation.inputs)

    def operand(self, place: int) -> Operand:
        return self.scope.model.operands[self.operation.inputs[place]]

    def has(self, place: int) -> bool:
        return place < self.count and not self.scope.is_omitted(self.operation.inputs[place])

    def input(self, place: int) -> Value:
        require(self.has(place), f"its input {place} cannot be omitted")
        return self.scope.value(self.operation.inputs[place])

    def optional(self, place: int) -> Value | None:
        return self.input(place) if self.has(place) else None

    def inputs(self, first: int = 0, end: int | None = None) -> list[Value]:
        return list(map(self.input, range(self.count)[first:end]))

    def constant(self, place: int, role: str) -> Array:
        data = self.operand(place).data
        return self.evaluator.array(self.input(place), role) if data is None else data

    def scalar(self, place: int, role: str, default: object = None) -> Any:
        """`default` is for one that is left off the end."""
        if place >= self.count:
            return default
        data = self.constant(place, role)
        require(data.size == 1, f"its {role} must be one number")
        return data.item()

    def integers(self, place: int, role: str) -> list[int]:
        return list(self.constant(place, role).ravel().tolist())

    def pairs(self, place: int, role: str) -> list[tuple[int, int]]:
        values = self.integers(place, role)
        return list(zip(values[::2], values[1::2], strict=False))

    @property
    def element(self) -> TensorType:
        """That of its first output."""
        return self.output_type(0)

    def output_type(self, place: int, shape: Shape = ()) -> TensorType:
        return tensor_type(self.scope.model.operands[self.operation.outputs[place]], shape)

    def compute(self, kind: type[Op], *fields: Any, **named: Any) -> Value:
        """Build a layer with the element type that the model gives this operation's output."""
        declared: dict[str, Any] = {
            "dtype": self.element.dtype,
            "quantization": self.element.quantization,
        }
        return self.network.build(kind, *fields, **named, **declared).results[0]

    def requantized(self, x: Value) -> Value:
        wanted = self.element.with_shape(x.shape)
        return x if x.type == wanted else self.network.quantize(x, result=wanted)

    def real(self, place: int) -> Value:
        """The float32 numbers that an input stands for."""
        x, operand = self.input(place), self.operand(place)
        if operand.type != OperandType.TENSOR_QUANT16_ASYMM:
            return self.network.dequantize(x) if x.type.quantization else cast(x, FLOAT32)
        wide = cast(x, INT32)
        codes = self.network.bitwise(wide, wide.like(_LAST_CODE), "and")
        return (cast(codes, FLOAT32) - operand.zero_point) * operand.scale

    def stored(self, *results: Value) -> list[Value]:
        """`results` in the types of its outputs, where they are float32 numbers."""
        outputs = (self.scope.model.operands[index] for index in self.operation.outputs)
        return list(map(_stored, results, outputs))

    def activated(self, x: Value, place: int) -> Value:
        if not (code := self.scalar(place, "activation")):
            return x
        require(code in FUSED_BOUNDS, f"there is no fused activation {code}")
        return self.network.activation(x, "clamp", *FUSED_BOUNDS[code], result=x.type)

    def as_nhwc(self, place: int, x: Value) -> Value:
        """`x`, transposed if the flag at `place` says that it is NCHW."""
        require(x.rank == 4, f"its input must have 4 axes, not {x.type}")
        return self.network.transpose(x, (0, 2, 3, 1)) if self.scalar(place, "layout") else x

    def in_nhwc(self, place: int, layer: Callable[[Value], Value], x: Value | None = None) -> Value:
        """`layer` of `x` or of input 0, with both in the layout that the flag at `place` gives."""
        y = layer(self.as_nhwc(place, x or self.input(0)))
        return self.network.transpose(y, (0, 3, 1, 2)) if self.scalar(place, "layout") else y
