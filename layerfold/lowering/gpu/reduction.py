"""The kernel that reduces neighbouring axes: a team for each vector of the result.

A long or an open reduction is first cut into parts, whose totals another dispatch combines.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from layerfold.dialect import Op, Reduction, Value
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant
from layerfold.lowering.emit.loops import block_start
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.family import Family, team_for
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.gpu.shader import INVOCATIONS, MOST_TURNS, Shader, only_first, striding
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.portable.reduction import folding
from layerfold.lowering.portable.registry import Formula
from layerfold.lowering.scheduling import Choices
from layerfold.support.dimensions import is_at_least, is_open
from layerfold.support.integers import ceil_div

# Of each member, in a part.
_STEPS = 1024


@dataclass(frozen=True, kw_only=True)
class ReductionPlan:
    """The input is `[outer, count, inner, channels]`. Those of a row are combined at the end."""

    outer: int
    count: int
    inner: int
    channels: int
    is_row: bool
    team: int

    @property
    def lanes(self) -> int:
        return 1 if is_open(self.channels) else min(self.channels, 4)

    @property
    def vectors(self) -> int:
        """In the result."""
        return self.outer * self.inner * ceil_div(self.channels, self.lanes)


class Reduce(Family[Reduction, ReductionPlan]):
    name, reads_slices = "reduction", False

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        if not isinstance(op, Reduction) or not (axes := op.reduced) or op.kind == "prod":
            return False
        is_plain = all(x.type.dtype in (FLOAT32, INT32, *BYTES) for x in (op.input, op.result))
        return is_plain and axes[-1] - axes[0] < len(axes) and folding(op).dtype != INT64

    @classmethod
    def planned(cls, op: Reduction, isa: ShaderIsa, choices: Choices) -> ReductionPlan:
        before, after = op.input.shape[: op.reduced[0]], op.input.shape[op.reduced[-1] + 1 :]
        width = 4 if not after and op.count % 4 == 0 else 1
        plan = ReductionPlan(
            outer=math.prod(before),
            count=op.count // width,
            inner=math.prod(after[:-1]),
            channels=(width, *after)[-1],
            is_row=not after,
            team=1,
        )
        return replace(plan, team=team_for(plan.vectors, plan.count, 8))

    def prepare(self, tensor: Callable[[Value], Tensor]) -> None:
        plan, self.folding, self.totals = self.plan, folding(self.op), None
        if is_at_least(plan.team * _STEPS, plan.count):
            return
        self.parts = ceil_div(plan.count, plan.team * _STEPS)
        shader = Shader("partial_totals", self.isa.gpu.limits.buffer_bytes)
        with shader.body([tensor(self.op.input)]) as (source,):
            shape = plan.outer, self.parts, plan.inner, plan.channels
            result = shader.result(shape, self.folding.dtype)
            with shader.teams(plan.vectors * self.parts, plan.team, not plan.is_row) as (
                task,
                member,
            ):
                outer, part, place = self._place(task, self.parts)
                first = as_index(part) * (plan.team * _STEPS)
                count = (plan.count - first).minimum(plan.team * _STEPS)
                start = source + (first + outer * plan.count) * self._stride + place
                total = self._total(shader, start, member, count, plan.team, self.folding.term)
                with only_first(member):
                    (result + (outer * self.parts + part) * self._stride + place).store(total)
        (self.totals,) = shader.call()

    def emit(self) -> None:
        plan, shader = self.plan, self.shader
        source, count, team, term = self.x.buffer, plan.count, plan.team, self.folding.term
        if self.totals:
            source, count, term = shader.read(self.totals), self.parts, lambda same: same
            team = min(INVOCATIONS if is_open(count) else team_for(1, count, 8), shader.size)
        with shader.teams(plan.vectors, team, not plan.is_row) as (task, member):
            outer, _, place = self._place(task, 1)
            start = source + outer * (count * self._stride) + place
            total = self._total(shader, start, member, count, team, term)
            if plan.is_row:
                total = total.folded(self.folding.combine)
                pixel, channel = unravelled(outer, (0, (1, *self.op.result.shape)[-1]))
            else:
                pixel, channel = self._split(task)
            with only_first(member):
                self.post_ops.store(self.folding.finish(total), pixel, channel)

    @property
    def _stride(self) -> int:
        return self.plan.inner * self.plan.channels

    def _split(self, task: Expr) -> tuple[Index, Index]:
        """Its pixel, and its first channel."""
        channels, lanes = self.plan.channels, self.plan.lanes
        pixel, block = unravelled(task, (0, ceil_div(channels, lanes)))
        return pixel, block if lanes == 1 else block_start(block, channels, lanes)

    def _place(self, task: Expr, parts: int) -> tuple[Index, Index, Index]:
        """Its outer index, its part, and its place among the elements of one step."""
        pixel, channel = self._split(task)
        outer, part, inner = unravelled(pixel, (0, parts, self.plan.inner))
        return outer, part, inner * self.plan.channels + channel

    def _total(
        self, shader: Shader, start: Buffer, member: Index, count: Index, team: int, term: Formula
    ) -> Expr:
        dtype, initial, _, combine, _ = self.folding
        total, adds = [constant(initial, dtype, self.plan.lanes)], self.op.kind in ("mean", "sum")
        most = _STEPS if isinstance(count, Expr) else 3 * MOST_TURNS
        with striding(member, count, team, total, int(adds), most) as step:
            total[0] = combine(total[0], term((start + step * self._stride).load(self.plan.lanes)))
        return shader.across_team(total, combine)[0]
