"""Calling a CPU's kernels, in the order of a network's layers.

A kernel can read and write some of the channels of a wider tensor. So a slice of the last axis is
made only if something else needs it, and the operands of such a concat are made in its result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from iree.compiler import ir

from layerfold.dialect import (
    Concat,
    DefineSize,
    Gather,
    Network,
    Op,
    Recurrence,
    Selection,
    Span,
    Value,
    constant_value,
)
from layerfold.lowering.cpu.copying import Copy, is_copied
from layerfold.lowering.cpu.family import KernelPlan
from layerfold.lowering.cpu.fusion.depth_first import AnyFamily, FusedGroup, find_groups
from layerfold.lowering.cpu.gemm import embedding
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.cpu.pixels import Pixels
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.nests import box
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.layers import Layers, LoweringContext
from layerfold.lowering.portable.recurrence import VectorUnit, run_cells
from layerfold.lowering.profiling import kernel_location
from layerfold.support.dimensions import is_open, names_in


@dataclass(frozen=True)
class ChannelSlice:
    """The channels of `whole` from `first` on."""

    whole: Value
    first: int = 0

    @property
    def step(self) -> int:
        return (1, *self.whole.shape)[-1]


class CpuLayers(Layers):
    """`homes` has where in a concat's result a kernel makes each operand."""

    def __init__(
        self,
        isa: InstructionSet,
        families: Sequence[AnyFamily],
        context: LoweringContext,
        network: Network,
    ) -> None:
        super().__init__(context, network)
        groups = find_groups(network, isa, families, context.threads, self.claimed)
        self.isa, self.owners = isa, {op: group for group in groups for op in group.ops}
        self.joins = dict.fromkeys(op for op in network.ops if self._is_joined(op))
        self.homes: dict[Value, ChannelSlice] = {}
        defined = {
            str(op.size): at for at, op in enumerate(network.ops) if isinstance(op, DefineSize)
        }
        places = {op: at for at, op in enumerate(network.ops)} if defined else {}
        for join in self.joins:
            assert isinstance(join, Concat)
            sized = max((defined.get(name, -1) for name in names_in(join.result.shape)), default=-1)
            for x, corner in zip(join.inputs, join.corners, strict=True):
                is_sized = sized < 0 or (x.producer in places and places[x.producer] > sized)
                if x.producer in self.owners and not x.is_output and is_sized:
                    self.homes.setdefault(x, ChannelSlice(join.result, first=corner[-1]))

    def visit(self, op: Op) -> None:
        if group := self.owners.get(op):
            # A kernel runs in the place of its last layer, by when all that it reads is ready.
            if op.result == group.result:
                self._call(group)
        elif isinstance(op, Concat) and op in self.joins:
            self._join(op)
        elif isinstance(op, Gather) and op not in self.claimed and (twin := self._twin(op)):
            (plan,) = self._plans(twin)
            with ir.Location.name(op.name):
                indices = self.tensor(op.indices)
                self.tensors[op.result] = embedding.look_up(op, indices, twin.ops[0], plan)
        elif isinstance(op, Recurrence) and op not in self.claimed:
            self._recur(op)
        elif self._cut(op) is None:
            super().visit(op)

    def tensor(self, value: Value) -> Tensor:
        if value.type.size and (home := self.homes.get(value)):
            corner, ones = (*[0] * (value.rank - 1), home.first), (1,) * value.rank
            return box(self.tensors[home.whole], corner, value.shape, ones).isolated()
        return super().tensor(value)

    def _is_joined(self, op: Op) -> bool:
        if not isinstance(op, Concat) or op in self.claimed or op.origins:
            return False
        return op.axis in (-1, op.result.rank - 1) and is_copied(op.result.type)

    def _twin(self, op: Gather) -> FusedGroup | None:
        """The kernel whose weights are the table of this embedding."""
        return next((group for x, group in self.owners.items() if embedding.shares(op, x)), None)

    def _cut(self, op: Op | None) -> int | None:
        """The first channel, if all that `op` does is to take neighbouring channels."""
        if not isinstance(op, Selection) or op in self.claimed or not op.input.rank:
            return None
        *others, last = spans = op.spans
        is_whole = others == [Span(0, size) for size in op.input.shape[:-1]] and last.step == 1
        is_plain = op.result.shape == tuple(each.length for each in spans)
        is_fixed = not is_open((last, op.input.shape[-1]))
        return last.start if is_whole and is_plain and is_fixed else None

    def _slice(self, x: Value) -> ChannelSlice:
        if x.producer and (first := self._cut(x.producer)) is not None:
            outer = self._slice(x.producer.operands[0])
            return replace(outer, first=outer.first + first)
        return self.homes.get(x, ChannelSlice(x))

    def _reads(self, group: FusedGroup) -> dict[Value, ChannelSlice]:
        in_place = all(member.family.reads_slices for member in group.members)
        return {x: self._slice(x) if in_place else ChannelSlice(x) for x in group.reads}

    def _plans(self, group: FusedGroup) -> list[KernelPlan]:
        return group.planned(self.isa, {x: each.step for x, each in self._reads(group).items()})

    def _call(self, group: FusedGroup) -> None:
        home = self.homes.get(group.result, ChannelSlice(group.result))
        self._dispatch(group, partial(group.emit, self._plans(group)), self._reads(group), home)

    def _recur(self, op: Recurrence) -> None:
        isa, weights = self.isa, constant_value(op.weights)
        unit = VectorUnit(
            lanes=isa.lanes,
            registers=isa.registers,
            accumulators_in_flight=isa.accumulators_in_flight,
            fma=isa.fma,
        )
        read = [op.input, *[op.weights] * (weights is None), *op.operands[2:]]
        tensors = {x: self.tensor(x) for x in read}
        with ir.Location.name(op.name):
            results = run_cells(op, tensors, unit, self.context.threads, weights)
        self.tensors.update(zip(op.results, results, strict=True))

    def _join(self, op: Concat) -> None:
        """Copy in those of its operands that no kernel has made there."""
        for x, corner in zip(op.inputs, op.corners, strict=True):
            home = ChannelSlice(op.result, first=corner[-1])
            if x.type.size and self.homes.get(x) != home:
                copy = Copy(op, x)
                self._dispatch(copy, copy.emit, {x: self._slice(x) for x in copy.reads}, home)

    def _dispatch(
        self,
        kernel: FusedGroup | Copy,
        emit: Callable[[Dispatch, Mapping[Value, Pixels], Pixels], None],
        reads: dict[Value, ChannelSlice],
        home: ChannelSlice,
    ) -> None:
        is_begun, first = home.whole in self.tensors, kernel.ops[0]
        wholes = list(dict.fromkeys([*[home.whole] * is_begun, *(x.whole for x in reads.values())]))
        inputs = list(map(self.tensor, wholes))
        with ir.Location.name(first.name):
            dispatch = Dispatch(first.mnemonic, self.context.threads)
            with dispatch.body(inputs, kernel.work) as given:
                buffers = dict(zip(wholes, given, strict=True))
                if is_begun:
                    dispatch.update(0)
                else:
                    buffers[home.whole] = dispatch.result(home.whole.shape, home.whole.type.dtype)

                def pixels(x: Value, place: ChannelSlice) -> Pixels:
                    buffer, width = buffers[place.whole] + place.first, (1, 1, *x.shape)[-2]
                    return Pixels(buffer=buffer, step=place.step, width=width)

                tensors = {x: pixels(x, place) for x, place in reads.items()}
                emit(dispatch, tensors, pixels(kernel.result, home))
        with kernel_location(kernel.ops, kernel.name):
            self.tensors[home.whole] = dispatch.call()[0]
