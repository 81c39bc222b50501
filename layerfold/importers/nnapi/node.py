"""One NNAPI operation, as its converter sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from layerfold.dialect import Network, Op, Quantization, TensorType, Value, require
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.importers.nnapi.signatures import Signature
from layerfold.importers.nnapi.types import Operand, OperandType, Operation
from layerfold.importers.refusals import supports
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
        return tensor_type(self.scope.model.operands[self.operation.outputs[0]])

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

    def activated(self, x: Value, place: int) -> Value:
        if not (code := self.scalar(place, "activation")):
            return x
        require(code in FUSED_BOUNDS, f"there is no fused activation {code}")
        return self.network.activation(x, "clamp", *FUSED_BOUNDS[code], result=x.type)

    def in_nhwc(self, place: int, layer: Callable[[Value], Value]) -> Value:
        """`layer` of input 0, between transposes if the flag at `place` says that it is NCHW."""
        x = self.input(0)
        require(x.rank == 4, f"its input must have 4 axes, not {x.type}")
        if not self.scalar(place, "layout", False):
            return layer(x)
        return self.network.transpose(layer(self.network.transpose(x, (0, 2, 3, 1))), (0, 3, 1, 2))
