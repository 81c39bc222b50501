"""Lowering the layers of a network, in order: portably, by users' lowerings, or to control flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from layerfold.dialect import (
    BroadcastTo,
    Conditional,
    Constant,
    Network,
    Op,
    PreCompiled,
    Value,
    WhileLoop,
)
from layerfold.lowering import abi, control
from layerfold.lowering.custom import Lowering, claimant
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable import lower_op


@dataclass(frozen=True, kw_only=True)
class LoweringContext:
    """What a network and its subgraphs are lowered with. Users' `lowerings` come first."""

    threads: int
    lowerings: Sequence[Lowering]
    layers: Callable[["LoweringContext", Network], "Layers"]

    def lower(self, network: Network, sources: Sequence[Tensor]) -> list[Tensor]:
        """The tensor of each result of `network`, given each argument's. Empty ones have none."""
        layers = self.layers(self, network)
        layers.tensors.update(zip(abi.present(network.sources), sources, strict=True))
        for op in network.ops:
            layers.visit(op)
        results = list(map(layers.tensor, abi.present(network.sinks)))
        control.check_bounds(network, layers.tensor)
        return results


class Layers:
    """The portable lowering of one network. A backend's subclass puts its kernels before that."""

    def __init__(self, context: LoweringContext, network: Network) -> None:
        self.context, self.network = context, network
        self.claimed = {op: by for op in network.ops if (by := claimant(context.lowerings, op))}
        self.tensors: dict[Value, Tensor] = {}

    def visit(self, op: Op) -> None:
        if not isinstance(op, Constant | BroadcastTo):
            self.lower_op(op)

    def tensor(self, value: Value) -> Tensor:
        """Some are lowered on first use, so that weights which a kernel packs appear once."""
        if not value.type.size:
            return Tensor.empty(value.shape, value.type.dtype)
        if value not in self.tensors and value.producer:
            self.lower_op(value.producer)
        return self.tensors[value]

    def lower_op(self, op: Op) -> None:
        with ir.Location.name(op.name):
            if theirs := self.claimed.get(op):
                made = theirs.emit(op, list(map(self.tensor, op.operands)))
                self.tensors.update(zip(op.results, made, strict=True))
            elif isinstance(op, Conditional | WhileLoop | PreCompiled):
                operands = map(self.tensor, abi.present(op.operands))
                results = control.lower_control(op, self.context.lower, *operands)
                self.tensors.update(zip(abi.present(op.results), results, strict=True))
            else:
                lowered = lower_op(op, *map(self.tensor, op.operands))
                results = [lowered] if isinstance(lowered, Tensor) else lowered
                self.tensors.update(zip(op.results, results, strict=True))
