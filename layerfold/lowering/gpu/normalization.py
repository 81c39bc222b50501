"""The kernels for softmax, and layer and RMS normalization, along the last axis.

A team takes each pixel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from layerfold.dialect import Op, Softmax, Standardizing, Value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.expressions import Expr, Index, constant
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.emit.quantization import from_real, to_real
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.family import Family, Layer, team_for
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.shader import INVOCATIONS, MOST_TURNS, require_at_most, striding
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.kernels.normalization import (
    Combine,
    Loader,
    Total,
    softmax_powers,
    standardized,
)
from layerfold.lowering.scheduling import Choices
from layerfold.support.dimensions import is_open, typical

# Each of up to four passes over a pixel has at most so many.
_MOST_STEPS = MOST_TURNS // 2


@dataclass(frozen=True, kw_only=True)
class RowPlan:
    """Each member of a `team` takes `lanes` channels at a time."""

    team: int
    lanes: int


def _fits(op: Op) -> bool:
    is_plain = all(x.type.dtype in (FLOAT32, *BYTES) for x in (op.operands[0], op.result))
    return is_plain and typical(op.result.shape[-1]) <= _MOST_STEPS * INVOCATIONS


class _ByPixel(Family[Layer, RowPlan]):
    @classmethod
    def planned(cls, op: Layer, isa: ShaderIsa, choices: Choices) -> RowPlan:
        *pixels, channels = op.result.shape
        lanes = 4 if channels % 4 == 0 else 1
        if is_open(channels) and not is_open(pixels):
            return RowPlan(team=INVOCATIONS, lanes=lanes)
        # Members that share a pixel read neighbouring memory, however many pixels there are.
        team = max(
            team_for(n, channels // lanes, least) for n, least in ((math.prod(pixels), 4), (1, 32))
        )
        return RowPlan(team=team, lanes=lanes)

    def prepare(self, tensor: Callable[[Value], Tensor]) -> None:
        channels, most = self.op.result.shape[-1], _MOST_STEPS * self.plan.team * self.plan.lanes
        require_at_most(
            channels, most, f"has rows of {channels}, and its limit on a GPU is {most:,}"
        )

    def emit(self) -> None:
        *pixels, channels = self.op.result.shape
        team, lanes, source = self.plan.team, self.plan.lanes, self.op.operands[0].type
        with self.shader.teams(math.prod(pixels), team) as (pixel, member):

            def real(first: Index, count: int) -> Expr:
                return to_real((self.x.at(pixel) + first).load(count), source)

            def total(terms: Loader, combine: Combine, start: float) -> Expr:
                totals, adds = [constant(start, FLOAT32, lanes)], int(combine is Expr.__add__)
                with striding(member, channels // lanes, team, totals, adds, _MOST_STEPS) as step:
                    totals[0] = combine(totals[0], terms(step * lanes, lanes))
                return self.shader.across_team([totals[0].folded(combine)], combine)[0]

            result = self.normalized(real, total)
            with loop(member, channels // lanes, team) as step:
                vector = from_real(result(step * lanes, lanes), self.op.result.type)
                self.post_ops.store(vector, pixel, step * lanes)

    def normalized(self, real: Loader, total: Total) -> Loader:
        raise NotImplementedError


class Exponentials(_ByPixel[Softmax]):
    name = "softmax"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        return isinstance(op, Softmax) and op.axis in (-1, op.input.rank - 1) and _fits(op)

    def normalized(self, real: Loader, total: Total) -> Loader:
        power = softmax_powers(self.op, real, total)
        factor = 1 / total(power, Expr.__add__, 0)
        return lambda first, count: power(first, count) * factor.padded(count)


class LayerNorm(_ByPixel[Standardizing]):
    name = "layer normalization"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        is_last = isinstance(op, Standardizing) and op.reduced == (op.input.rank - 1,)
        return is_last and _fits(op)

    def normalized(self, real: Loader, total: Total) -> Loader:
        return standardized(self.op, real, total)
