"""What the annotations of an op's class become: descriptors that read the MLIR operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from layerfold.dialect import storage
from layerfold.dialect.encoding import Codec
from layerfold.dialect.types import require
from layerfold.errors import NetworkError, OpenSizeError

if TYPE_CHECKING:
    from layerfold.dialect.op import Op

REQUIRED = Parameter.empty
SEGMENTS = "operandSegmentSizes"
"""MLIR's attribute for how many operands each field has, where their number cannot tell."""


@dataclass(frozen=True)
class Field:
    name: str
    default: Any

    def __set__(self, op: "Op", value: object) -> None:
        raise NetworkError(f"{op}: {self.name} is read-only; build another op and replace this one")


@dataclass(frozen=True)
class OperandField(Field):
    """One operand, which is optional if it has a default; or any number of them."""

    position: int
    variadic: bool

    @property
    def is_single(self) -> bool:
        return self.default is REQUIRED and not self.variadic

    def pick(self, op: "Op", items: Sequence[Any]) -> Any:
        """This field's share of `items`, which has one for each operand of `op`."""
        sizes = op.segment_sizes
        start = sum(sizes[: self.position])
        share = tuple(items[start : start + sizes[self.position]])
        return share if self.variadic else next(iter(share), None)

    def __get__(self, op: "Op | None", owner: type) -> Any:
        if op is None:
            return self
        if op.is_segmented:
            return self.pick(op, op.operands)
        if self.variadic:
            return op.operands[self.position :]
        operands = op.mlir.operands
        return op.network.value(operands[self.position]) if self.position < len(operands) else None


@dataclass(frozen=True)
class RegionField(Field):
    """A network of its own, held as a function in a region. Reading it gives a copy."""

    position: int

    def __get__(self, op: "Op | None", owner: type) -> Any:
        if op is None:
            return self
        function = storage.only_function(op.mlir.regions[self.position].blocks)
        return type(op.network)(storage.module_of(function))


@dataclass(frozen=True)
class AttributeField(Field):
    """An attribute. One that has its default value is left out of the IR."""

    codec: Codec

    def __get__(self, op: "Op | None", owner: type) -> Any:
        if op is None:
            return self
        if self.name not in op.decoded:
            op.decoded[self.name] = self._decode(op.mlir.attributes)
        return op.decoded[self.name]

    def _decode(self, attributes: ir.OpAttributeMap) -> Any:
        if self.name in attributes:
            return self._convert(self.codec.decode, attributes[self.name])
        require(self.default is not REQUIRED, f"the attribute {self.name} is missing")
        return self.default

    def encode(self, value: object) -> ir.Attribute | None:
        attribute = self._convert(self.codec.encode, value)
        if self.default is not REQUIRED and attribute == self.codec.encode(self.default):
            return None
        return attribute

    def _convert(self, convert: Any, value: object) -> Any:
        try:
            return convert(value)
        except (AttributeError, OpenSizeError, OverflowError, RuntimeError, TypeError, ValueError):
            raise NetworkError(f"{self.name} must be {self.codec.description}") from None
