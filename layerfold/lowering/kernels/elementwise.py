"""The kernel for elementwise layers that follow no other: it is all tail."""

from layerfold.dialect import Cast, Op, Slide
from layerfold.lowering.expressions import Index
from layerfold.lowering.kernels.formulas import BYTES, is_vectorized
from layerfold.lowering.kernels.instruction_set import InstructionSet
from layerfold.lowering.kernels.stage import Stage
from layerfold.lowering.loops import block_start, blocks, loop


class Elementwise(Stage[Op]):
    name = "elementwise"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        """IREE does better with a few elements, or with few channels that differ."""
        if not is_vectorized(op) or op.result.type.size < 2 * isa.lanes:
            return False
        if isinstance(op, Cast) and op.input.type.dtype == op.result.type.dtype:
            return False
        is_flat = all(x.type.size in (1, op.result.type.size) for x in op.operands)
        return is_flat or op.result.shape[-1] >= 3

    @classmethod
    def window(cls, op: Op) -> Slide:
        return Slide(op.result.shape[1], 1)

    def prepare(self) -> None:
        values = (x for op in self.tail.fusion.ops for x in (*op.operands, op.result))
        # Bytes are narrowed and looked up a whole register at a time.
        self.lanes = self.isa.lanes * (4 if all(x.type.dtype in BYTES for x in values) else 1)
        self.channels = self.op.result.shape[-1]

    def whole(self) -> None:
        size = self.op.result.type.size
        if not self.tail.is_flat:
            return self._pixels(*self.kernel.share(size // self.channels))
        with loop(*self.kernel.share(-(-size // self.lanes))) as block:
            return self._vector(0, block_start(block, size, self.lanes), size)

    def row(self, y: Index) -> None:
        width = self.op.result.shape[-2]
        if not self.tail.is_flat:
            return self._pixels(y * width, (y + 1) * width)
        with blocks(width * self.channels, self.lanes) as first:
            return self._vector(y * width, first, width * self.channels)

    def _pixels(self, start: Index, stop: Index) -> None:
        lanes = min(self.lanes, max(1 << self.channels.bit_length() - 1, self.isa.lanes))
        with loop(start, stop) as pixel, blocks(self.channels, lanes) as channel:
            self.tail.compute({}, pixel, channel, min(self.channels, lanes), lanes)

    def _vector(self, pixel: Index, first: Index, total: int) -> None:
        self.tail.compute({}, pixel, first, min(total, self.lanes), self.lanes)
