"""Calling a GPU's kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, cast

from iree.compiler import ir

from layerfold.dialect import Network, Op, Value
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.nests import Nests
from layerfold.lowering.gpu.family import AnyFamily, each_vector
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.nests import ShaderNests
from layerfold.lowering.gpu.shader import INVOCATIONS, Shader
from layerfold.lowering.halves import widens_halves
from layerfold.lowering.kernels.copying import Copy
from layerfold.lowering.kernels.followers import Fusion, fusions
from layerfold.lowering.kernels.layers import ChannelSlice, Kernel, KernelBody, KernelLayers
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.lowering.kernels.planner import blaming_users
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.lowering.layers import LoweringContext


@dataclass(frozen=True)
class FusedShader:
    """A layer with its post-ops, and the family of its kernel."""

    family: AnyFamily
    fusion: Fusion

    work: ClassVar[int] = 0

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def ops(self) -> list[Op]:
        return self.fusion.ops

    @property
    def result(self) -> Value:
        return self.fusion.result

    @property
    def reads(self) -> list[Value]:
        return self.fusion.reads

    @property
    def reads_slices(self) -> bool:
        return self.family.reads_slices


class GpuLayers(KernelLayers[FusedShader]):
    """Each of `rounds` has families. With none, every layer takes the portable lowering."""

    def __init__(
        self,
        isa: ShaderIsa,
        rounds: Sequence[Sequence[AnyFamily]],
        context: LoweringContext,
        network: Network,
    ) -> None:
        self.isa, self._rounds = isa, rounds
        super().__init__(context, network)

    def kernels(self) -> list[FusedShader]:
        found = fusions(self.network, self.isa, self._rounds, self.context.scheduling, self.claimed)
        return [FusedShader(family, fusion) for family, fusion in found]

    def plan(self, kernel: FusedShader) -> tuple[object, int]:
        """With the size of its workgroups. Those of teams share memory, which is scarce."""
        choices = self.context.scheduling[op := kernel.ops[0]]
        with blaming_users(kernel.family, op):
            plan = kernel.family.planned(op, self.isa, choices)
        team: int = getattr(plan, "team", 1)
        most = self.isa.gpu.limits.invocations if team == 1 else INVOCATIONS
        sizes = (n for n in (128, 32, 256) if team <= n <= most)
        return plan, choices.pick("workgroup", [INVOCATIONS, *sizes])

    def nests(self) -> Nests:
        return ShaderNests(buffer_bytes=self.isa.gpu.limits.buffer_bytes)

    def new_dispatch(self, name: str, workgroups: int) -> Shader:
        return Shader(name, self.isa.gpu.limits.buffer_bytes)

    def is_joined(self, op: Op) -> bool:
        """Unless a kernel makes an operand in place, the generic shader does it in one dispatch."""
        return super().is_joined(op) and any(x.producer in self.owners for x in op.operands)

    def visit(self, op: Op) -> None:
        if op in self.owners or not self._is_read_through(op):
            super().visit(op)

    def reads(self, kernel: Kernel) -> dict[Value, ChannelSlice]:
        """Halves are widened as they are loaded."""

        def narrow(place: ChannelSlice) -> ChannelSlice:
            if (op := place.whole.producer) is None or not self._is_read_through(op):
                return place
            inner = (self.slice_of if kernel.reads_slices else ChannelSlice)(op.operands[0])
            return replace(inner, first=inner.first + place.first)

        return {x: narrow(place) for x, place in super().reads(kernel).items()}

    def _is_read_through(self, op: Op) -> bool:
        is_free = op not in self.owners and op not in self.claimed
        return self.isa.in_halves and widens_halves(op) and is_free

    def emitter(self, kernel: FusedShader | Copy) -> KernelBody:
        if isinstance(kernel, Copy):
            return partial(_copy, kernel)
        op, isa, (plan, size) = kernel.ops[0], self.isa, self.plan(kernel)
        with ir.Location.name(op.name), blaming_users(kernel.family, op):
            family = kernel.family(op, plan, isa)
            family.prepare(self.tensor)

        def emit(dispatch: Dispatch, tensors: Mapping[Value, Pixels], target: Pixels) -> None:
            family.shader = cast(Shader, dispatch)
            family.shader.size = size
            family.post_ops = PostOps(kernel.fusion, dispatch, isa, tensors, target)
            with blaming_users(kernel.family, op):
                family.emit()

        return emit


def _copy(copy: Copy, dispatch: Dispatch, tensors: Mapping[Value, Pixels], target: Pixels) -> None:
    with each_vector(cast(Shader, dispatch), copy.result.shape) as (pixel, first, lanes):
        (target.at(pixel) + first).store(copy.vector(tensors, pixel, first, lanes))
