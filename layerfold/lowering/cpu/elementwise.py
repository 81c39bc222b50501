"""The kernel for elementwise layers that follow no other: it is all post-ops."""

from layerfold.dialect import Cast, Op, Slide
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.expressions import Index, lesser
from layerfold.lowering.emit.loops import Pieces, block_start, blocks, chunks, loop
from layerfold.lowering.kernels.formulas import BYTES, is_vectorized
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div


class Elementwise(Family[Op, KernelPlan]):
    name = "elementwise"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        """IREE does better with a few elements, or with few channels that differ."""
        if not is_vectorized(op) or typical(op.result.type.size) < 2 * isa.lanes:
            return False
        if isinstance(op, Cast) and op.input.type.dtype == op.result.type.dtype:
            return False
        is_flat = all(x.type.size in (1, op.result.type.size) for x in op.operands)
        return is_flat or typical(op.result.shape[-1]) >= 3

    @classmethod
    def window(cls, op: Op) -> Slide:
        return Slide(op.result.shape[1], 1)

    @classmethod
    def planned(cls, op: Op, site: Site) -> KernelPlan:
        values = (x for each in site.fusion.ops for x in (*each.operands, each.result))
        # Bytes are narrowed and looked up a whole register at a time.
        vectors = 4 if all(x.type.dtype in BYTES for x in values) else 1
        return KernelPlan(isa=site.isa, lanes=vectors * site.isa.lanes)

    def allocate(self) -> None:
        """A picture's mean and deviation would leave all lanes idle but three."""
        channels = (1, *self.op.result.shape)[-1]
        if not is_open(channels) and 1 < channels < self.plan.lanes:
            self.post_ops.repeat_constants(self.plan.lanes)

    @property
    def channels(self) -> int:
        return self.op.result.shape[-1]

    def whole(self) -> None:
        size = self.op.result.type.size
        if not self.post_ops.is_flat:
            return self._pixels(*self.dispatch.share(size // self.channels))
        if is_open(size):
            first, end = (
                n * self.plan.lanes for n in self.dispatch.share(ceil_div(size, self.plan.lanes))
            )
            return self._run(0, first, chunks(lesser(end, size) - first, self.plan.lanes))
        with loop(*self.dispatch.share(ceil_div(size, self.plan.lanes))) as block:
            return self._vector(0, block_start(block, size, self.plan.lanes), size)

    def row(self, y: Index) -> None:
        width = self.op.result.shape[-2]
        if not self.post_ops.is_flat:
            return self._pixels(y * width, (y + 1) * width)
        if is_open(size := width * self.channels):
            return self._run(y * width, 0, chunks(size, self.plan.lanes))
        with blocks(width * self.channels, self.plan.lanes) as first:
            return self._vector(y * width, first, width * self.channels)

    def _pixels(self, start: Index, stop: Index) -> None:
        if is_open(self.channels):
            with loop(start, stop) as pixel:
                return self._run(pixel, 0, chunks(self.channels, self.plan.lanes))
        lanes = min(self.plan.lanes, max(1 << self.channels.bit_length() - 1, self.isa.lanes))
        with loop(start, stop) as pixel, blocks(self.channels, lanes) as channel:
            return self.post_ops.compute({}, pixel, channel, min(self.channels, lanes), lanes)

    def _run(self, pixel: Index, start: Index, pieces: list[Pieces]) -> None:
        for each in pieces:
            with each.loop() as first:
                self.post_ops.compute({}, pixel, start + first, each.size, each.size)

    def _vector(self, pixel: Index, first: Index, total: int) -> None:
        self.post_ops.compute({}, pixel, first, min(total, self.plan.lanes), self.plan.lanes)
