"""The kernels for attention and for rotary embeddings.

a team for each query of each head, and for each slice of the values' channels:
    each member takes every so many steps of four keys, and keeps its own softmax up to date
    they bring their sums to the greatest peak, and add them up
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from layerfold.dialect import Attention, Op, RotaryEmbedding, Value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, vector_of, where
from layerfold.lowering.emit.loops import block_start, chunks, loop, when
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.family import Family, team_for
from layerfold.lowering.gpu.isa import ShaderIsa, fma
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.gpu.shader import MOST_TURNS, only_first, require_at_most
from layerfold.lowering.kernels.attention import (
    LOWEST,
    Operands,
    greater,
    is_plain_attention,
    is_plain_rotation,
    pass_on,
    power,
    rotate,
)
from layerfold.lowering.scheduling import Choices
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div

# A larger team would share more memory than Vulkan promises, and a wider slice would spill.
_MOST_MEMBERS, _WIDEST = 8, 24
_KEYS = 4


@dataclass(frozen=True, kw_only=True)
class AttentionPlan:
    team: int
    width: int
    """The channels of a slice."""


def _most_keys(op: Attention, team: int) -> int:
    return 3 * MOST_TURNS // (op.shapes[0][3] // 4 + 2) * _KEYS * team


class FusedAttention(Family[Attention, AttentionPlan]):
    name = "attention"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        if not isinstance(op, Attention) or not is_plain_attention(op):
            return False
        fits = typical(op.shapes[1][2]) <= _most_keys(op, _MOST_MEMBERS)
        return fits and len(op.operands) <= isa.most_tensors

    @classmethod
    def planned(cls, op: Attention, isa: ShaderIsa, choices: Choices) -> AttentionPlan:
        """An open number of queries may well be 1."""
        query, (_, _, keys, _), (_, _, _, channels) = op.shapes
        slices = ceil_div(channels, _WIDEST)
        team = min(team_for(math.prod(query[:3]) * slices, keys, 4 * _KEYS), _MOST_MEMBERS)
        is_long = is_open((query[2], keys)) or keys > _most_keys(op, team)
        width = min(4 * ceil_div(channels, 4 * slices), channels)
        return AttentionPlan(team=_MOST_MEMBERS if is_long else team, width=width)

    def prepare(self, tensor: Callable[[Value], Tensor]) -> None:
        keys, most = self.op.shapes[1][2], _most_keys(self.op, self.plan.team)
        require_at_most(keys, most, f"has {keys} keys, and its limit on a GPU is {most:,}")

    def emit(self) -> None:
        x, team, width = Operands(self.op, self.post_ops), self.plan.team, self.plan.width
        counts = x.batch, x.heads, ceil_div(x.channels, width), x.queries
        sizes = [min(4, width - first) for first in range(0, width, 4)]
        with self.shader.teams(math.prod(counts), team) as (task, member):
            item, head, part, query = unravelled(task, counts)
            channel, position = block_start(part, x.channels, width), x.position(item, query)
            start, stop = x.seen(position, position)
            state = [constant(LOWEST, FLOAT32, 1), *(constant(0, FLOAT32, n) for n in (1, *sizes))]
            with loop(start + member * _KEYS, stop, team * _KEYS, state) as first:
                keys = [(stop - 1).minimum(first + index) for index in range(_KEYS)]
                scores = self._scores(x, (item, head, query), keys).scalars()
                pairs = enumerate(scores)
                seen = vector_of([where(first + i < stop, s, -math.inf) for i, s in pairs])
                peak = greater(state[0], seen.folded(greater))
                powers, decay = power(seen, peak.padded(_KEYS)), power(state[0], peak)
                total, *sums = (each * decay.padded(len(each)) for each in state[1:])
                for index, key in enumerate(keys):
                    values = x.value.at(item, head // x.group, key) + channel
                    for i, size in enumerate(sizes):
                        sums[i] = fma(sums[i], powers[[index] * size], (values + 4 * i).load(size))
                state[:] = peak, total + powers.folded(Expr.__add__), *sums
            (peak,) = self.shader.across_team(state[:1], greater)
            decay = power(state[0], peak)
            scaled = [each * decay.padded(len(each)) for each in state[1:]]
            total, *sums = self.shader.across_team(scaled, Expr.__add__)
            with only_first(member):
                for index, each in enumerate(sums):
                    means = x.averaged(each, total.padded(len(each)))
                    x.store(means, (item, head, query), channel + 4 * index)

    def _scores(self, x: Operands, row: tuple[Index, Index, Index], keys: list[Expr]) -> Expr:
        (item, head, _), query = row, x.query.at(*row)
        starts = [x.key.at(item, head // x.group, key) for key in keys]
        sums = [constant(0, FLOAT32, 4)] * len(keys)
        for run in chunks(x.depth, 4):
            with loop(0, run.count, carrying=sums) as step:
                own, *others = (
                    (each + (step * run.size + run.first)).load(run.size).padded(4, 0)
                    for each in (query, *starts)
                )
                sums[:] = [fma(total, own, each) for total, each in zip(sums, others, strict=True)]
        scores = vector_of([each.folded(Expr.__add__).scalars()[0] for each in sums])
        mask = vector_of([x.mask.at(*row)[key] for key in keys]) if x.mask else None
        return x.finished(scores * self.op.gain, mask)


class Rotary(Family[RotaryEmbedding, None]):
    name = "rotary embedding"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        return is_plain_rotation(op) and len(op.operands) <= isa.most_tensors

    def emit(self) -> None:
        op, channels = self.op, self.op.result.shape[-1]
        pairs, rest = op.turned // 2, channels - op.turned
        lanes = math.gcd(pairs, rest, 2 if op.interleaved else 4)
        count = (pairs + rest) // lanes
        with self.shader.each(op.result.type.size // channels * count) as index:
            pixel, step = unravelled(index, (0, count))
            with when(as_index(step) < pairs // lanes):
                rotate(op, self.post_ops, pixel, step * lanes, lanes)
            if rest:
                with when(as_index(step) >= pairs // lanes):
                    pass_on(op, self.post_ops, pixel, (step - pairs // lanes) * lanes, lanes)
