"""One ONNX node, as its converter sees it.

ONNX keeps scales in its operators, and the dialect keeps them in types. So a value of 8 or 16 bits
may come with the quantization that made it, which only converters that move it keep.

As in ONNX Runtime, 16-bit floats are computed in float32, and rounded only at a Cast or an output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, helper
from onnx.defs import OpSchema

from layerfold.dialect import Network, Value, require
from layerfold.dialect.types import FLOAT32, HALVES, INT64
from layerfold.importers.evaluator import ConstantEvaluator
from layerfold.importers.refusals import supports
from layerfold.importers.sizes import Element
from layerfold.importers.values import cast, plain
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array

if TYPE_CHECKING:
    from layerfold.importers.onnx.graph import Scope

Results = Value | Sequence[Value]
Function = TypeVar("Function", bound=Callable[["Node"], Results])

OLD = "layerfold.old"
"""The domain that is given to operators which the standard has dropped, or never had."""


class Converter(NamedTuple):
    function: Callable[["Node"], Results]
    typed: bool


CONVERTERS: dict[str, Converter] = {}
"""By the operator's name, which has its domain in front unless that is the standard's."""


def converts(*names: str, typed: bool = False) -> Callable[[Function], Function]:
    """One that is `typed` sets the float types of its results. Others get their input's."""

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, typed)))
        return function

    return register


def operator_name(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", OLD) else f"{node.domain}.{node.op_type}"


@dataclass
class Node:
    scope: "Scope"
    proto: NodeProto
    name: str
    schema: OpSchema | None

    @property
    def network(self) -> Network:
        return self.scope.network

    @property
    def evaluator(self) -> ConstantEvaluator:
        return self.scope.shared.evaluator

    @property
    def operator(self) -> str:
        return self.proto.op_type

    def has(self, index: int) -> bool:
        return index < len(self.proto.input) and bool(self.proto.input[index])

    def wants(self, index: int) -> bool:
        """Whether it has this output."""
        return index < len(self.proto.output) and bool(self.proto.output[index])

    def stored(self, index: int) -> Value:
        """An input as it was made, with any quantization."""
        require(self.has(index), f"its input {index} is missing")
        return self.scope.value(self.proto.input[index])

    def codes(self, index: int) -> Value:
        """An input to move, with its quantization if that is per tensor."""
        x = self.stored(index)
        if x.type.dtype in HALVES:
            return self.scope.shared.unrounded.get(x) or cast(x, FLOAT32)
        return x if x.type.axis is None else plain(x)

    def input(self, index: int) -> Value:
        return plain(self.codes(index))

    def optional(self, index: int) -> Value | None:
        return self.input(index) if self.has(index) else None

    @property
    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.proto.input))]

    def is_known(self, index: int) -> bool:
        """Whether it is left out, or does not depend on the model's inputs."""
        return not self.has(index) or self.evaluator.is_known(self.stored(index))

    def constant(self, index: int, role: str) -> Array:
        return self.evaluator.array(self.stored(index), role)

    def integers(self, index: int, role: str) -> list[int]:
        """An input or, as earlier opsets have it, the attribute of that name. It may be empty."""
        if not self.has(index):
            return list(self.attribute(role, ()))
        data = self.constant(index, role)
        require(data.dtype.kind in "iu", f"its {role} must be integers")
        return list(data.ravel().tolist())

    def elements(self, index: int, role: str) -> list[Element]:
        """As `integers`, but each may be an open size, or known only when the model runs."""
        if not self.has(index):
            return list(self.attribute(role, ()))
        return self.evaluator.sizes.elements(self.stored(index), role)

    def sizes(self, index: int, role: str) -> list[int]:
        """The same, with a new open size for each that depends on data."""
        return [self.evaluator.sizes.defined(each, "size") for each in self.elements(index, role)]

    def attribute(self, name: str, default: Any = None) -> Any:
        """As it is given, or else as ONNX's schema has it, or else `default`."""
        given = [each for each in self.proto.attribute if each.name == name]
        if self.schema and name in self.schema.attributes:
            given.append(self.schema.attributes[name].default_value)
        if not given or not given[0].type:
            return default
        value = helper.get_attribute_value(given[0])
        return value.decode() if isinstance(value, bytes) else value

    def refuse_others(self, inputs: int, *attributes: str) -> None:
        """ONNX Runtime's operators gain inputs and attributes that change what they compute."""
        for index in filter(self.has, range(inputs, len(self.proto.input))):
            supports(False, f"with its input {index}")
        for each in (x for x in self.proto.attribute if x.name not in attributes):
            is_unset = self.attribute(each.name) in (0, "NONE")
            supports(is_unset, f"with the attribute {each.name}")

    def axis(self, x: Value, default: int = 0) -> int:
        return x.type.normalize(self.attribute("axis", default))

    def literal(self, numbers: ArrayLike, dtype: DTypeLike = INT64) -> Value:
        """A list of sizes may have open ones."""
        if is_open(numbers):
            sizes = np.array(numbers, object)
            return cast(self.network.sizes(sizes.ravel().tolist(), sizes.shape), dtype)
        return self.network.constant(np.asarray(numbers, dtype))

    def full(self, shape: Sequence[int], number: ArrayLike, dtype: DTypeLike) -> Value:
        return self.network.broadcast_to(self.literal(number, dtype), shape)
