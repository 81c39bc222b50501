"""The kernel for weights that are quantized in blocks. They become floats as they are loaded.

a team for each MR rows by four channels:
    each member takes every so many steps, of one word of each channel
"""

from dataclasses import dataclass

import numpy as np

from layerfold.dialect import BlockwiseFullyConnected, Op, constant_value
from layerfold.dialect.types import FLOAT32, UINT8
from layerfold.lowering.emit.expressions import Expr, constant, vector_of
from layerfold.lowering.emit.loops import block_start
from layerfold.lowering.gpu.family import Family, team_for, tile_indices, words
from layerfold.lowering.gpu.isa import ShaderIsa, fma
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.gpu.shader import MOST_TURNS, only_first, striding
from layerfold.lowering.gpu.words import WORD
from layerfold.lowering.kernels.factors import padded, with_cuts
from layerfold.lowering.kernels.panels import Panels, has_known_blocks
from layerfold.lowering.scheduling import Choices
from layerfold.support.dimensions import is_open
from layerfold.support.integers import ceil_div

_NR, _MOST_ROWS = 4, 2
# The fewest steps that a member is given.
_LEAST_STEPS = 8


@dataclass(frozen=True, kw_only=True)
class BlockwisePlan:
    mr: int
    team: int


def _steps(op: BlockwiseFullyConnected) -> int:
    return op.depth * op.bits // (8 * WORD)


class BlockwiseGemm(Family[BlockwiseFullyConnected, BlockwisePlan]):
    name = "blockwise gemm"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        return (
            isinstance(op, BlockwiseFullyConnected)
            and has_known_blocks(op)
            and _steps(op) <= MOST_TURNS
        )

    @classmethod
    def planned(
        cls, op: BlockwiseFullyConnected, isa: ShaderIsa, choices: Choices
    ) -> BlockwisePlan:
        """An open number of rows may well be 1."""
        mr = _MOST_ROWS if is_open(op.places) else min(op.places, _MOST_ROWS)
        mr = choices.pick("rows", range(mr, 0, -1))
        tiles = 1 if is_open(op.places) else ceil_div(op.places, mr)
        tasks = tiles * ceil_div(op.result.shape[-1], _NR)
        return BlockwisePlan(mr=mr, team=team_for(tasks, _steps(op), _LEAST_STEPS))

    def emit(self) -> None:
        op, mr, team, bits = self.op, self.plan.mr, self.plan.team, self.op.bits
        channels, each, steps = op.result.shape[-1], 8 * WORD // bits, _steps(op)
        matrices = (
            np.asarray(constant_value(x)) for x in (op.codes, op.scales, op.zero_points) if x
        )
        layouts = [Panels(matrix=next(matrices), dtype=UINT8, nr=_NR, depth=WORD)]
        layouts += (Panels(matrix=x, dtype=x.dtype, nr=_NR) for x in matrices)
        codes, *factors = (
            self.shader.constant(*with_cuts(op, *layout.packed())) for layout in layouts
        )
        known = np.asarray(constant_value(op.bias)) if op.bias else np.zeros(channels)
        bias = self.shader.constant(padded(known.astype(FLOAT32), _NR))
        counts = ceil_div(op.places, mr), ceil_div(channels, _NR)
        with self.shader.teams(counts[0] * counts[1], team) as (task, member):
            tile, panel = unravelled(task, counts)
            rows, sums = tile_indices(tile, op.places, mr), [constant(0, FLOAT32, _NR)] * mr
            with striding(member, steps, team, sums, each) as step:
                block = panel * op.scales.shape[1] + step // (op.block_size // each)
                scale, *point = ((x + block * _NR).load(_NR).to(FLOAT32) for x in factors)
                start = codes + (panel * steps + step) * (_NR * WORD)
                packed = vector_of(words(start).words(_NR * WORD))
                inputs = [words(self.x.at(row) + step * each).vectors(each) for row in rows]
                for k in range(each):
                    code = (packed >> k * bits & (1 << bits) - 1).to(FLOAT32)
                    weights = (code - (point[0] if point else 1 << bits - 1)) * scale
                    for index, x in enumerate(inputs):
                        sums[index] = fma(sums[index], x[k // 4][[k % 4] * _NR], weights)
            totals, first = (
                self.shader.across_team(sums, Expr.__add__),
                block_start(panel, channels, _NR),
            )
            with only_first(member):
                for row, total in zip(rows, totals, strict=True):
                    total += (bias + first).load(_NR)
                    self.post_ops.store(total, row, first, min(channels, _NR))
