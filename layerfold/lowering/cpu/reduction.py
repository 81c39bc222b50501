"""The kernel that reduces neighbouring axes."""

import math

from layerfold.dialect import Op, Reduction
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.expressions import Expr, as_index, constant
from layerfold.lowering.emit.loops import block_start, chunks, loop, summing
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.portable.reduction import folding
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div

# Independent totals, which hide the latency of combining.
_IN_FLIGHT = 4


class Reduce(Family[Reduction, KernelPlan]):
    name, has_rows = "reduction", False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        """Either the last axis stays and fills half a vector, or it goes and fills a whole one."""
        if not isinstance(op, Reduction) or not (axes := op.reduced) or op.kind == "prod":
            return False
        is_plain = all(x.type.dtype in (FLOAT32, *BYTES) for x in (op.input, op.result))
        if not is_plain or op.input.type.is_integer or axes[-1] - axes[0] >= len(axes):
            return False
        last = op.input.shape[-1]
        if axes[-1] == op.input.rank - 1:
            return typical(last) >= isa.lanes
        return not is_open(last) and 2 * last >= isa.lanes

    @classmethod
    def planned(cls, op: Reduction, site: Site) -> KernelPlan:
        lanes = site.isa.widest(typical(op.input.shape[-1]), _IN_FLIGHT)
        if op.reduced[-1] == op.input.rank - 1 and lanes < site.isa.lanes * _IN_FLIGHT:
            lanes = site.isa.lanes
        return KernelPlan(isa=site.isa, lanes=lanes)

    def allocate(self) -> None:
        self.folding, self.adds = folding(self.op), int(self.op.kind in ("mean", "sum"))
        self.combine = self.isa.maximum if self.op.kind == "max" else self.folding.combine

    def whole(self) -> None:
        shape, axes = self.op.input.shape, self.op.reduced
        if axes[-1] == len(shape) - 1:
            return self._rows(shape[-1], math.prod(shape[axes[0] : -1]))
        return self._columns(shape[-1], math.prod(shape[axes[-1] + 1 : -1]))

    def _start(self, lanes: int) -> list[Expr]:
        return [constant(self.folding.start, self.folding.dtype, lanes)]

    def _columns(self, channels: int, inner: int) -> None:
        lanes = self.plan.lanes
        count, used = ceil_div(channels, lanes), min(channels, lanes)
        with loop(*self.dispatch.share(self.op.result.type.size // channels * count)) as task:
            pixel, channel = task // count, block_start(task % count, channels, lanes)
            first, total = (
                pixel // inner * (self.op.count * inner) + pixel % inner,
                self._start(lanes),
            )
            with summing(0, self.op.count, total, self.adds) as step:
                loaded = (self.x.at(first + step * inner) + channel).load(used).padded(lanes)
                total[0] = self.combine(total[0], self.folding.term(loaded))
            self.post_ops.store(self.folding.finish(total[0]), pixel, channel, used)

    def _rows(self, channels: int, pixels: int) -> None:
        lanes, width = self.plan.lanes, (self.op.result.shape or (1,))[-1]
        with loop(*self.dispatch.share(self.op.result.type.size)) as index:
            total = self._start(lanes)
            terms = ceil_div(channels, lanes) * self.adds
            with summing(0, pixels, total, terms) as pixel:
                for run in chunks(channels, lanes):
                    with run.summing(total, terms) as first:
                        loaded = (self.x.at(index * pixels + pixel) + first).load(run.size)
                        term = self.folding.term(loaded).padded(lanes, self.folding.start)
                        total[0] = self.combine(total[0], term)
            result = self.folding.finish(total[0].folded(self.combine))
            self.post_ops.store(result, as_index(index) // width, as_index(index) % width)
