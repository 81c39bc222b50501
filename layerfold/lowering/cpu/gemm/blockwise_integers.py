"""The kernel for block-quantized weights whose input may be rounded to 8 bits.

quantize a cache block of rows, each run with a scale of its own
for each panel, for each tile, for each run:
    sums += (codes . inputs - zero point * sum(inputs)) * (scale of the run * scale of the block)
"""

from layerfold.dialect import BlockwiseFullyConnected, Op
from layerfold.dialect.types import FLOAT32, INT8, INT32, UINT8
from layerfold.lowering.cpu.family import Site
from layerfold.lowering.cpu.gemm.blockwise import BlockwiseFloats, BlockwisePlan, plan_for
from layerfold.lowering.cpu.gemm.tiling import RegisterTile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, concatenate, constant, where
from layerfold.lowering.emit.loops import balanced, loop
from layerfold.lowering.kernels.panels import has_known_blocks

_PEAK = 127
# With these bits, weights and accumulators, a high nibble needs no shift until it is summed.
_NIBBLES = 4, UINT8, INT32
# Below this, `_PEAK` over a run's largest value would overflow.
_TINY = 1e-36


class BlockwiseIntegers(BlockwiseFloats):
    name = "blockwise integer gemm"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        is_asked = isinstance(op, BlockwiseFullyConnected) and op.quantizes_input
        return is_asked and has_known_blocks(op)

    @classmethod
    def planned(cls, op: BlockwiseFullyConnected, site: Site) -> BlockwisePlan:
        """A tile has integers and floats in registers, unless a spill costs little."""
        isa = site.isa
        heights = 6 if isa.reads_memory and isa.registers > 16 else 4, 4, 6, 5, 3, 8, 2
        tile = site.choices.pick("tile", [RegisterTile(mr=mr, nr=2 * isa.lanes) for mr in heights])
        return plan_for(op, site, isa.code_product(op.bits), tile)

    def allocate(self) -> None:
        super().allocate()
        op, plan = self.op, self.plan
        self.count = op.depth // plan.run
        self.inputs = self.dispatch.scratch(plan.cache_block * op.depth, plan.product.activation)
        self.facts = self.dispatch.scratch(plan.cache_block * self.count * 2, FLOAT32)
        """For each run of each row, its scale, and what takes the zero point off its products."""
        self.moved = 128 * (op.bits == 8 and plan.product.weight == INT8)
        """What is taken off each code, so that a signed byte holds it."""

    def prepare(self, top: Index, count: Index) -> None:
        isa, size, product = self.isa, self.plan.run, self.plan.product
        planes = 8 * product.weight.itemsize // self.op.bits
        step = planes * product.depth
        order = [
            first + p + planes * i
            for first in range(0, size, step)
            for p in range(planes)
            for i in range(product.depth)
        ]
        with loop(0, count) as row, loop(0, self.count) as run:
            source, place = self.x.at(top + row) + run * size, row * self.count + run
            reals = [(source + first).load(isa.lanes) for first in range(0, size, isa.lanes)]
            # Floats without their signs compare as their bits do, and NaN is then the greatest.
            peak = (concatenate(reals).view(INT32) & 0x7FFFFFFF).folded(Expr.maximum).view(FLOAT32)
            factor = where(peak > _TINY, _PEAK / peak, 0).padded(isa.lanes)
            steps = concatenate([isa.round(each * factor) for each in reals])
            (self.inputs + place * size).store(steps[order].to(product.activation))
            total = steps.folded(Expr.__add__)
            if self.zero_points:
                correction = (0 - total).to(FLOAT32)
            else:
                correction = (total * (self.moved - (1 << self.op.bits - 1))).view(FLOAT32)
            (self.facts + place * 2).store(concatenate([peak * (1 / _PEAK), correction]))

    def multiply(self, panel: Index, top: Index, count: Index) -> None:
        isa, width = self.isa, len(self.columns)
        for tiles in balanced(count, self.plan.tile.mr):
            with tiles.loop() as first:
                sums = self.zeros(tiles.size)
                with self.runs(panel, sums, 1) as (run, codes):
                    places = [(first + row) * self.count + run for row in range(tiles.size)]
                    products = self._products(places, codes)
                    scales, points = self.of_block(self.scales, panel, run), self.points(panel, run)
                    for index, product in enumerate(products):
                        (row, column), real = divmod(index, width), product.to(FLOAT32)
                        if points:
                            point = points[column] - self.moved if self.moved else points[column]
                            real = isa.fma(real, self._fact(places[row], 1), point)
                        scale = self._fact(places[row], 0) * scales[column]
                        sums[index] = isa.fma(sums[index], real, scale)
                self.store(sums, panel, top + first)

    def _fact(self, place: Index, which: int) -> Expr:
        return (self.facts + (place * 2 + which)).load(1).padded(self.isa.lanes)

    def _products(self, places: list[Index], codes: Buffer) -> list[Expr]:
        """Of a run of each row, as int32. Without zero points, the middle code is taken off."""
        isa, product, size = self.isa, self.plan.product, self.plan.run
        rows = [self.inputs + place * size for place in places]
        starts = [] if self.zero_points else [self._fact(x, 1).view(INT32) for x in places]
        is_started = bool(starts) and product.accumulator == INT32 and product.pixels == 1
        zero = constant(0, product.accumulator, isa.lanes * 4 // product.accumulator.itemsize)
        width = len(self.columns) * product.pixels
        sums = [
            starts[i] if is_started else zero
            for i in range(0, len(rows), product.pixels)
            for _ in range(width)
        ]
        # A lone row has a second set of accumulators, so that its multiply-adds wait less.
        is_alone = len(rows) == product.pixels == 1
        in_place = is_alone and (self.op.bits, product.weight, product.accumulator) == _NIBBLES
        sums += [zero] * (width * is_alone)
        each = min(isa.steps_per_load, size // product.depth)
        for step, planes in enumerate(self.planes(codes, in_place)):
            weights = [x ^ self.moved for x in planes]
            if step % each == 0:
                loaded = [(x + step * product.depth).load(each * product.depth) for x in rows]
            for index, row in enumerate(range(0, len(rows), product.pixels)):
                if product.pixels == 1:
                    inputs = isa.broadcast(loaded[row], step % each, product.depth)
                else:  # An odd row is paired with itself.
                    inputs = isa.paired(loaded[row], loaded[row:][:2][-1])[step % each]
                for place, vector in enumerate(weights, (step % 2 if is_alone else index) * width):
                    sums[place] = isa.code_dot(sums[place], inputs, vector)
        if is_alone:
            sums = [a + (b >> 4 * in_place) for a, b in zip(sums, sums[width:], strict=False)]
        sums = list(map(isa.code_sums, sums))
        if product.pixels > 1:
            pairs = [isa.paired(*sums[first : first + 2]) for first in range(0, len(sums), 2)]
            width = len(self.columns)
            sums = [
                pairs[i // 2 * width + j][i % 2] for i in range(len(rows)) for j in range(width)
            ]
        if is_started or not starts:
            return sums
        return [x + starts[index // width] for index, x in enumerate(sums)]
