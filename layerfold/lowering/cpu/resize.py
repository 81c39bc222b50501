"""The kernel for resizing. Two rows are blended once, and then pairs of their pixels."""

from collections.abc import Sequence

from layerfold.dialect import Op, Resize
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index
from layerfold.lowering.emit.loops import blocks, covering, loop
from layerfold.lowering.emit.quantization import centered
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.portable.resize import mixed, sample
from layerfold.numerics.resize import samples
from layerfold.support.dimensions import is_open
from layerfold.support.integers import ceil_div


class Resample(Family[Resize, KernelPlan]):
    name = "resize"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Resize) or is_open(op.image[3]):
            return False
        return op.input.type.dtype in (FLOAT32, *BYTES)

    @classmethod
    def planned(cls, op: Resize, site: Site) -> KernelPlan:
        # Codes are narrowed several vectors at a time.
        most, lanes = 4 if op.input.type.dtype in BYTES else 1, site.isa.lanes
        return KernelPlan(isa=site.isa, lanes=min(most, ceil_div(op.input.shape[3], lanes)) * lanes)

    def allocate(self) -> None:
        op = self.op
        _, self.height, self.width, self.channels = op.input.shape
        self.down, self.across = map(self._tables, (1, 2))
        if op.method == "bilinear":
            self.blend = self.dispatch.scratch(
                self.width * self.channels + self.plan.lanes, FLOAT32
            )

    def _tables(self, axis: int) -> list[Buffer]:
        op, count = self.op, self.op.size[axis - 1]
        if not is_open((op.image[axis], count)):
            return list(map(self.dispatch.constant, samples(op, axis)))
        places = self.dispatch.scratch(2 * count, INT32)
        tables = [places, places + count, self.dispatch.scratch(count, FLOAT32)]
        with loop(0, count) as index:
            for table, entry in zip(tables, sample(op, axis, as_index(index)), strict=True):
                table[index] = entry
        return tables

    def row(self, y: Index) -> None:
        (rows, columns), used = self.op.size, min(self.channels, self.plan.lanes)
        top, bottom = (
            self.x.row(y // rows * self.height + table[y % rows].to(INDEX))
            for table in self.down[:2]
        )
        if self.op.method == "bilinear":
            self._blend(top, bottom, self.down[2][y % rows])
        with loop(0, columns) as x, blocks(self.channels, self.plan.lanes) as channel:
            left, right = (table[x].to(INDEX) for table in self.across[:2])
            if self.op.method == "nearest":
                result = (top + left * self.x.step + channel).load(used).padded(self.plan.lanes)
            else:
                pair = [self.blend + each * self.channels + channel for each in (left, right)]
                result = self._between(pair, self.across[2][x].splat(self.isa.lanes))
            self.post_ops.store(result, y * columns + x, channel, used)

    def _blend(self, top: Buffer, bottom: Buffer, fraction: Expr) -> None:
        pixels = 1 if self.x.step == self.channels else self.width
        size = self.width * self.channels // pixels
        with loop(0, pixels) as pixel:
            for run in covering(size, self.isa.lanes):
                with run.loop() as first:
                    rows = (row + pixel * self.x.step + first for row in (top, bottom))
                    a, b = (centered(x.load(run.size), self.source.type).to(FLOAT32) for x in rows)
                    (self.blend + pixel * size + first).store(mixed(a, b, fraction.splat(run.size)))

    def _between(self, pair: Sequence[Buffer], fraction: Expr) -> Expr:
        isa, type = self.isa, self.source.type
        vectors = [
            mixed((pair[0] + first).load(isa.lanes), (pair[1] + first).load(isa.lanes), fraction)
            for first in range(0, self.plan.lanes, isa.lanes)
        ]
        return isa.narrow(list(map(isa.round, vectors)), type) if type.quantization else vectors[0]
