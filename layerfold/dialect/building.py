"""From a builder's arguments to an MLIR operation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from layerfold.dialect import storage
from layerfold.dialect.fields import SEGMENTS, AttributeField, OperandField
from layerfold.dialect.op import Declared, Op
from layerfold.dialect.types import TensorType, require
from layerfold.errors import NetworkError

if TYPE_CHECKING:
    from layerfold.dialect.network import Network


@dataclass
class Draft:
    """A layer that is not yet in its network. Its methods need a current location."""

    network: "Network"
    kind: type[Op]
    operands: list[ir.Value] = field(default_factory=list)
    attributes: dict[str, ir.Attribute] = field(default_factory=dict)
    subgraphs: dict[str, ir.Module] = field(default_factory=dict)

    def fill(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        try:
            given = self.kind.signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise NetworkError(str(error)) from None
        sizes = []
        for each in self.kind.fields:
            value = given.get(each.name, each.default)
            if isinstance(each, AttributeField):
                if (attribute := each.encode(value)) is not None:
                    self.attributes[each.name] = attribute
            elif isinstance(each, OperandField):
                listed = value if each.variadic else [value] * (value is not each.default)
                require(isinstance(listed, list | tuple), f"{each.name} must be a list of values")
                self.operands += map(self.network.own, listed)
                sizes.append(len(listed))
            else:
                require(isinstance(value, type(self.network)), f"{each.name} must be a Network")
                self.subgraphs[each.name] = value.module
        if self.kind.is_segmented:
            self.attributes[SEGMENTS] = ir.DenseI32ArrayAttr.get(sizes)

    def infer(self, declared: Declared) -> tuple[TensorType, ...]:
        """`infer` reads its fields from an operation, which cannot gain results later."""
        trial = self.kind(self.network, self.create([], False))
        try:
            return trial.result_types(declared)
        finally:
            trial.mlir.erase()
            trial.forget()

    def create(self, results: list[ir.Type], point: ir.InsertionPoint | bool) -> ir.Operation:
        name, regions = f"nn.{self.kind.mnemonic}", len(self.subgraphs)
        operation = ir.Operation.create(
            name, results, self.operands, self.attributes, regions=regions, ip=point
        ).operation
        for region, (symbol, module) in zip(operation.regions, self.subgraphs.items(), strict=True):
            storage.embed(module, region, symbol)
        return operation
