"""Calling a CPU's kernels."""

from collections.abc import Mapping, Sequence
from functools import partial

from iree.compiler import ir

from layerfold.dialect import Gather, Network, Op, Recurrence, Svdf, Value, constant_value
from layerfold.lowering.cpu import lookup, svdf
from layerfold.lowering.cpu.depth_first import AnyFamily, FusedGroup, find_groups
from layerfold.lowering.cpu.family import STACK_BYTES, KernelPlan
from layerfold.lowering.cpu.gemm import embedding
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.loops import blocks, loop
from layerfold.lowering.kernels.copying import Copy
from layerfold.lowering.kernels.layers import KernelBody, KernelLayers
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.lowering.layers import LoweringContext
from layerfold.lowering.portable.recurrence import VectorUnit, run_cells
from layerfold.support.memory import ALIGNMENT


class CpuLayers(KernelLayers[FusedGroup]):
    def __init__(
        self,
        isa: InstructionSet,
        families: Sequence[AnyFamily],
        context: LoweringContext,
        network: Network,
    ) -> None:
        self.isa, self._families = isa, families
        super().__init__(context, network)

    def kernels(self) -> list[FusedGroup]:
        threads, scheduling = self.context.threads, self.context.scheduling
        return find_groups(
            self.network, self.isa, self._families, threads, scheduling, self.claimed
        )

    def plan(self, kernel: FusedGroup) -> None:
        self._plans(kernel)
        self.workgroups(kernel)
        for member in kernel.members:
            member.choices.plan.fused = tuple(dict.fromkeys(op.name for op in kernel.ops))

    def emitter(self, kernel: FusedGroup | Copy) -> KernelBody:
        if isinstance(kernel, Copy):
            return partial(_copy, kernel)
        return partial(kernel.emit, self._plans(kernel))

    def workgroups(self, kernel: FusedGroup | Copy) -> int:
        """On equal cores, more pieces than threads only move data between their caches.

        An Arm chip has at least two cores of its fastest kinds, on which two workers stay.
        """
        threads = self.context.threads
        if isinstance(kernel, Copy) or threads == 1:
            return threads
        may_differ = self.isa.architecture == "aarch64" and threads > 2
        best = kernel.pieces(threads) if may_differ else threads
        options = best, 1, threads, 2 * threads, 4 * threads
        return kernel.members[0].choices.pick("workgroups", options, range(1, 4 * threads))

    def new_dispatch(self, name: str, workgroups: int) -> Dispatch:
        return Dispatch(name, workgroups, STACK_BYTES)

    def visit(self, op: Op) -> None:
        if op in self.claimed or op in self.owners:
            super().visit(op)
        elif isinstance(op, Gather) and (twin := self._twin(op)):
            with ir.Location.name(op.name):
                self.tensors[op.result] = embedding.look_up(op, self.tensor(op.indices), *twin)
        elif isinstance(op, Gather) and lookup.takes(op):
            with ir.Location.name(op.name):
                table, indices = map(self.tensor, op.operands)
                self.tensors[op.result] = lookup.run(op, table, indices, self.context.threads)
        elif isinstance(op, Recurrence):
            self._recur(op)
        elif isinstance(op, Svdf) and svdf.takes(op):
            with ir.Location.name(op.name):
                results = svdf.run(op, *map(self.tensor, op.operands))
            self.tensors.update(zip(op.results, results, strict=True))
        else:
            super().visit(op)

    def _twin(self, op: Gather) -> tuple[Op, embedding.PackingPlan] | None:
        """The product whose weights are this embedding's table, unless its kernel is a user's."""
        for product, group in self.owners.items():
            if embedding.shares(op, product):
                (plan,) = self._plans(group)
                if isinstance(plan, embedding.PackingPlan):
                    return product, plan
        return None

    def _plans(self, group: FusedGroup) -> list[KernelPlan]:
        steps = {x: each.step for x, each in self.reads(group).items()}
        return group.planned(self.isa, self.context.threads, steps)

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


def _copy(copy: Copy, dispatch: Dispatch, tensors: Mapping[Value, Pixels], target: Pixels) -> None:
    type = copy.result.type
    channels = type.shape[-1]
    lanes = min(ALIGNMENT // type.dtype.itemsize, 1 << channels.bit_length() - 1)
    with loop(*dispatch.share(type.size // channels)) as pixel, blocks(channels, lanes) as first:
        (target.at(pixel) + first).store(copy.vector(tensors, pixel, first, lanes))
