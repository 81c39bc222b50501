"""The kernels for weights that are quantized in blocks. Their bytes are moved, but not changed.

A vector of weights has a few bytes of each channel. Shifts and masks take it apart into planes, one
for each code in an element, and the activations are ordered to match.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from layerfold.dialect import BlockwiseFullyConnected, Op, Value, constant_value
from layerfold.dialect.types import FLOAT32, INT32, UINT8
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Segments
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, lesser
from layerfold.lowering.emit.loops import balanced, block_start, branch, loop, summing
from layerfold.lowering.kernels.factors import LEAST_SHARED_TABLE, padded, with_cuts
from layerfold.lowering.kernels.isa import Product
from layerfold.lowering.kernels.panels import Panels, has_known_blocks
from layerfold.support.dimensions import is_open, least
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array

# With more rows, a panel is made floats once for all of them.
_FEW_ROWS = 2
# How many bytes ahead weights are fetched.
_AHEAD = 1024


@dataclass(frozen=True, kw_only=True)
class BlockwisePlan(KernelPlan):
    product: Product
    tile: RegisterTile
    run: int
    """The inputs in a turn of the inner loop, which divide a block."""
    cache_block: int
    """In rows."""

    def panels(self, matrix: Array, is_codes: bool) -> Panels:
        """Of the codes, the scales or the zero points."""
        nr = self.tile.nr
        if not is_codes:
            return Panels(matrix=matrix, dtype=self.isa.stored_as(matrix), nr=nr)
        depth = self.product.depth * self.product.weight.itemsize
        return Panels(matrix=matrix, dtype=UINT8, nr=nr, depth=depth)


def plan_for(
    op: BlockwiseFullyConnected, site: Site, product: Product, tile: RegisterTile
) -> BlockwisePlan:
    rows = (
        max(site.isa.core.l2_block // (op.depth * product.activation.itemsize * tile.mr), 1)
        * tile.mr
    )
    rows = site.choices.number("cache_block", rows, 8 * rows, tile.mr)
    return BlockwisePlan(
        isa=site.isa,
        lanes=site.isa.lanes,
        product=product,
        tile=tile,
        run=16 if op.block_size % 32 else 32,
        cache_block=rows if is_open(op.places) else min(rows, op.places),
    )


class BlockwiseFloats(Family[BlockwiseFullyConnected, BlockwisePlan]):
    """The weights become floats: in registers for a row or two, and else in scratch memory."""

    name: ClassVar[str] = "blockwise gemm"
    has_rows = False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return has_known_blocks(op)

    @classmethod
    def planned(cls, op: BlockwiseFullyConnected, site: Site) -> BlockwisePlan:
        isa, nr = site.isa, 2 * site.isa.lanes
        tile = choose_tile(
            isa, isa.floats, 48, nr, allows=lambda each: each.nr == nr, choices=site.choices
        )
        return plan_for(op, site, Product(FLOAT32, INT32, FLOAT32), tile)

    def allocate(self) -> None:
        op, plan, dispatch = self.op, self.plan, self.dispatch
        self.channels, self.columns = op.result.shape[-1], range(0, plan.tile.nr, self.isa.lanes)
        memories: list[Buffer] = []
        for x in filter(None, (op.codes, op.scales, op.zero_points)):
            panels = plan.panels(np.asarray(constant_value(x)), is_codes=not memories)
            memories.append(dispatch.constant(*with_cuts(op, *panels.packed()), _is_shared(op, x)))
        self.codes, self.scales, *self.zero_points = memories
        known = np.asarray(constant_value(op.bias)) if op.bias else np.zeros(self.channels)
        self.bias = dispatch.constant(padded(known.astype(FLOAT32), plan.tile.nr))

    def whole(self) -> None:
        """Workgroups share the panels."""
        rows, size = self.op.places, self.plan.cache_block
        with loop(0, rows, size) as top:
            count = least(rows, size) if isinstance(top, int) else lesser(rows - top, size)
            self.prepare(top, count)
            with loop(*self.dispatch.share(ceil_div(self.channels, self.plan.tile.nr))) as panel:
                self.multiply(panel, top, count)

    def prepare(self, top: Index, count: Index) -> None:
        """So many rows of the input, from `top` on."""

    def multiply(self, panel: Index, top: Index, count: Index) -> None:
        few, many = (partial(way, panel, top, count) for way in (self._each_row, self._by_tiles))
        if isinstance(count, int):
            return few() if count <= _FEW_ROWS else many()
        return branch(as_index(count) <= _FEW_ROWS, few, many)

    def _each_row(self, panel: Index, top: Index, count: Index) -> None:
        isa, width = self.isa, len(self.columns)
        with loop(top, top + count) as row:
            sums = self.zeros(1)
            with self.runs(panel, sums, 2) as (run, codes):
                # Each of several accumulators would wait for its last multiply-add.
                parts, inputs = self.zeros(4), self.x.at(row) + run * self.plan.run
                for k, weights in enumerate(self._centered(panel, run, codes)):
                    x = (inputs + k).load(1).padded(isa.lanes)
                    for index, vector in enumerate(weights, k % 4 * width):
                        parts[index] = isa.fma(parts[index], x, vector)
                for index, scale in enumerate(self.of_block(self.scales, panel, run)):
                    a, b, c, d = parts[index::width]
                    sums[index] = isa.fma(sums[index], a + b + (c + d), scale)
            self.store(sums, panel, row)

    def _by_tiles(self, panel: Index, top: Index, count: Index) -> None:
        isa, nr = self.isa, self.plan.tile.nr
        floats = self.dispatch.scratch(self.op.depth * nr, FLOAT32)
        with self.runs(panel, [], 0) as (run, codes):
            scales = self.of_block(self.scales, panel, run)
            for k, weights in enumerate(self._centered(panel, run, codes)):
                for column, vector, scale in zip(self.columns, weights, scales, strict=True):
                    (floats + (run * self.plan.run + k) * nr + column).store(vector * scale)
        segments = Segments(length=self.op.depth, pixel_step=self.x.step)
        microkernel = Microkernel(isa=isa, product=isa.floats, segments=segments, nr=nr)
        for tiles in balanced(count, self.plan.tile.mr):
            with tiles.loop() as row:
                microkernel.accumulate(sums := self.zeros(tiles.size), self.x.at(top + row), floats)
                self.store(sums, panel, top + row)

    def _centered(self, panel: Index, run: Index, codes: Buffer) -> Iterator[list[Expr]]:
        """For each input of a run, its codes less their zero points."""
        middle = constant(1 << self.op.bits - 1, FLOAT32, self.isa.lanes)
        points = self.points(panel, run) or [middle] * len(self.columns)
        for planes in self.planes(codes):
            yield [x.to(FLOAT32) - point for x, point in zip(planes, points, strict=True)]

    def zeros(self, rows: int) -> list[Expr]:
        return [constant(0, FLOAT32, self.isa.lanes)] * (rows * len(self.columns))

    @contextmanager
    def runs(self, panel: Index, sums: list[Expr], terms: int) -> Iterator[tuple[Index, Buffer]]:
        """Gives each run's number, and its codes. Each adds so many `terms` to `sums`."""
        count, size = self.op.depth // self.plan.run, self.plan.run * self.op.bits // 8
        size *= self.plan.tile.nr
        with summing(0, count, sums, terms) if sums else loop(0, count) as run:
            codes = self.codes + (panel * count + run) * size
            (codes + _AHEAD).prefetch(size)
            yield run, codes

    def planes(self, codes: Buffer, in_place: bool = False) -> Iterator[list[Expr]]:
        """The vectors of weights for each multiply-add of a run, in turn.

        Codes that are left `in_place` are masked but not shifted, and so count as much more.
        """
        product, bits = self.plan.product, self.op.bits
        size = self.isa.lanes // product.pixels * product.depth * product.weight.itemsize
        vectors, width = len(self.columns) * product.pixels, 8 * product.weight.itemsize
        for first in range(0, self.plan.run * bits // 8 * self.plan.tile.nr, size * vectors):
            places = (codes + (first + index * size) for index in range(vectors))
            loaded = [each.load(size).view(f"u{width // 8}") for each in places]
            for shift in range(0, width, bits):
                shifted = (each >> shift for each in loaded)
                masked = (x if shift + bits == width else x & (1 << bits) - 1 for x in shifted)
                unshifted = (x & (1 << bits) - 1 << shift for x in loaded)
                yield [each.to(product.weight) for each in (unshifted if in_place else masked)]

    def of_block(self, memory: Buffer, panel: Index, run: Index) -> list[Expr]:
        """A panel's scales or zero points, for the block that has this run."""
        op, nr = self.op, self.plan.tile.nr
        block = run // (op.block_size // self.plan.run)
        start = memory + (panel * (op.depth // op.block_size) + block) * nr
        (start + _AHEAD // 8).prefetch(nr)
        return [(start + column).load(self.isa.lanes).to(FLOAT32) for column in self.columns]

    def points(self, panel: Index, run: Index) -> list[Expr]:
        return [x for memory in self.zero_points for x in self.of_block(memory, panel, run)]

    def store(self, sums: list[Expr], panel: Index, top: Index) -> None:
        first, lanes = block_start(panel, self.channels, self.plan.tile.nr), self.isa.lanes
        for index, vector in enumerate(sums):
            row, column = divmod(index * lanes, self.plan.tile.nr)
            if (used := min(lanes, self.channels - column)) > 0:
                vector += (self.bias + first + column).load(lanes)
                self.post_ops.store(vector, top + row, first + column, used)


def _is_shared(op: BlockwiseFullyConnected, x: Value) -> bool:
    """Whether it may serve another product too, or an embedding."""
    return len(op.codes.users) > 1 or x.type.bytes >= LEAST_SHARED_TABLE
