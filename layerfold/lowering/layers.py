"""Lowering the layers of a network, in order: portably, by users' lowerings, or to control flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from iree.compiler import ir

from layerfold.dialect import (
    Append,
    BroadcastTo,
    Conditional,
    Constant,
    DefineSize,
    Network,
    Op,
    PreCompiled,
    Value,
    WhileLoop,
    walk,
)
from layerfold.dialect.sizing import constraints_of
from layerfold.lowering import abi, control
from layerfold.lowering.constraints import check_ready, define_size
from layerfold.lowering.custom import Lowering, claimant
from layerfold.lowering.emit.nests import Nests, emitting_nests, lowering_openly
from layerfold.lowering.emit.sizes import host_sizes
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable import lower_op
from layerfold.lowering.portable.movement import extended
from layerfold.lowering.scheduling import Scheduling
from layerfold.support.constraints import Constraint, distinct

MakeLayers = Callable[["LoweringContext", Network], "Layers"]
Variants = Sequence[tuple[Sequence[str], MakeLayers]]
"""Better kernels, best first, each for a CPU that turns out to have those features."""


@dataclass(frozen=True, kw_only=True)
class LoweringContext:
    """What a network and its subgraphs are lowered with. Users' `lowerings` come first."""

    threads: int
    lowerings: Sequence[Lowering]
    layers: MakeLayers
    variants: Variants = ()
    scheduling: Scheduling = field(default_factory=Scheduling)
    is_open: bool = False
    """Whether the outermost network has open sizes."""

    def plan(self, network: Network) -> None:
        """Make the choices for `network` and its subgraphs."""
        for each in dict.fromkeys(op.network for op in walk(network, groups=False)):
            self.layers(self, each).plan_all()

    def lower(self, network: Network, sources: Sequence[Tensor]) -> list[Tensor]:
        """The tensor of each result of `network`, given each argument's. Empty ones have none."""
        layers = self.layers(self, network)
        layers.tensors.update(zip(abi.present(network.sources), sources, strict=True))
        with host_sizes():
            return layers.lower()


class Layers:
    """The portable lowering of one network. A backend's subclass puts its kernels before that."""

    def __init__(self, context: LoweringContext, network: Network) -> None:
        self.context, self.network = context, network
        self.claimed = {op: by for op in network.ops if (by := claimant(context.lowerings, op))}
        self.tensors: dict[Value, Tensor] = {}
        self.roomy: dict[Op, Tensor] = {}
        """For an `append` to a state, that state's memory with room for the result."""

    def lower(self, constraints: Sequence[Constraint] = ()) -> list[Tensor]:
        """As the context's. It checks these `constraints` besides those of the layers."""
        with emitting_nests(self.nests()):
            return self._lower(constraints)

    def plan_all(self) -> None:
        """Make the choices of its kernels, and emit nothing."""

    def nests(self) -> Nests:
        return Nests(self.context.threads)

    def _lower(self, constraints: Sequence[Constraint]) -> list[Tensor]:
        ops = self.network.ops
        own = constraints_of(ops) if self.context.is_open else []
        waiting = check_ready(distinct([*constraints, *own]))
        for op in ops:
            if isinstance(op, DefineSize):
                with ir.Location.name(op.name):
                    self.tensors[op.result] = self.tensor(op.input)
                    define_size(op, self.tensors[op.result])
                waiting = check_ready(waiting)
            elif any(y.type.size for y in op.results) or op.must_run:
                self.visit(op)
        results = list(map(self.tensor, abi.present(self.network.sinks)))
        control.check_data(self.network, self.tensor)
        return results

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

    def portable(self, op: Op, *operands: Tensor) -> Tensor | Sequence[Tensor]:
        return lower_op(op, *operands)

    def lower_op(self, op: Op) -> None:
        is_open = self.context.is_open and op.is_open and not op.region_fields
        with ir.Location.name(op.name), lowering_openly(is_open):
            if isinstance(op, Append) and op in self.roomy:
                self.tensors[op.result] = extended(op, self.roomy[op], self.tensor(op.rows))
            elif theirs := self.claimed.get(op):
                made = theirs.emit(op, list(map(self.tensor, op.operands)))
                self.tensors.update(zip(op.results, made, strict=True))
            elif isinstance(op, Conditional | WhileLoop | PreCompiled):
                operands = map(self.tensor, abi.present(op.operands))
                results = control.lower_control(op, self.context.lower, *operands)
                self.tensors.update(zip(abi.present(op.results), results, strict=True))
            else:
                lowered = self.portable(op, *map(self.tensor, op.operands))
                results = [lowered] if isinstance(lowered, Tensor) else lowered
                self.tensors.update(zip(op.results, results, strict=True))
