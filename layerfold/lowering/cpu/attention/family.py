"""The kernel for attention. Keys come a block at a time, and the softmax is kept up to date.

Many queries lie side by side in the lanes of `tiles`. A few, as in a decoder's step, are `rows`.
Both read the keys and the values where they lie.
"""

from dataclasses import dataclass

from layerfold.dialect import Attention, Op
from layerfold.lowering.cpu.attention.rows import Rows
from layerfold.lowering.cpu.attention.tiles import Tiles
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.loops import SHORT_SUM, loop
from layerfold.lowering.kernels.attention import Operands, is_plain_attention
from layerfold.support.dimensions import least

# Their scores stay in the L1 cache.
_KEYS_IN_A_BLOCK = SHORT_SUM


@dataclass(frozen=True, kw_only=True)
class AttentionPlan(KernelPlan):
    tile: RegisterTile
    """MR keys, or channels of the values, by NR queries."""
    cache_block: int
    """In keys."""
    most_rows: int
    """If no more queries are left over from the tiles, they are rows."""


class FusedAttention(Family[Attention, AttentionPlan]):
    name, has_rows = "attention", False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return is_plain_attention(op)

    @classmethod
    def planned(cls, op: Attention, site: Site) -> AttentionPlan:
        isa, nr = site.isa, 2 * site.isa.lanes
        tile = choose_tile(
            isa, isa.floats, _KEYS_IN_A_BLOCK, nr, allows=lambda t: t.nr == nr, choices=site.choices
        )
        return AttentionPlan(
            isa=isa, lanes=isa.lanes, tile=tile, cache_block=_KEYS_IN_A_BLOCK, most_rows=nr * 3 // 8
        )

    def whole(self) -> None:
        x, plan, share = Operands(self.op, self.post_ops), self.plan, self.dispatch.share
        count = (x.queries + (plan.tile.nr - plan.most_rows - 1)) // plan.tile.nr
        if count != 0:
            tiles = Tiles(x, self.isa, self.dispatch, plan.tile, plan.cache_block)
            with loop(*share(x.batch * x.heads * count)) as task:
                head = task // count
                tiles.attend(head // x.heads, head % x.heads, task % count * plan.tile.nr)
        if (done := least(count * plan.tile.nr, x.queries)) != x.queries:
            rows = Rows(x, self.isa, self.dispatch, plan.cache_block)
            with loop(0, x.batch) as item, loop(done, x.queries) as query:
                rows.attend(item, query)
