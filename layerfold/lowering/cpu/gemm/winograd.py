"""The kernel for float 3x3 convolutions, by Winograd's algorithm as Lavin and Gray apply it.

    for each batch of tiles:
        transform each tile of the input, along one axis and then the other
        for each place in a tile:  a matrix product over the channels
        transform each tile of accumulators back, and store it

A tile of 2x2 outputs takes 16 products for each pair of channels, where the definition takes 36,
and each output is made of its own window alone. One of 4x4 takes 36 for 144, but there the inputs
of other windows cancel only to rounding, so it is for `fast_math`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from layerfold.dialect import Convolution2d, Op, constant_value
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import STACK_BYTES, Family, KernelPlan, Site
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Segments
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, lesser
from layerfold.lowering.emit.loops import block_start, blocks, loop, when
from layerfold.lowering.kernels.factors import bias_of, can_pack, is_shared, padded
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div, round_up

# For each size of tile, what transforms the weights: their polynomial at 0, 1, -1, 2, -2, infinity.
_WEIGHTS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
# What undoes that: each tap is a sum of two places, with these factors.
_INVERSES = {
    2: ([[0, 1, 3], [0, 2, 3]], [[1, 1, 1], [0, -1, 0]]),
    4: ([[0, 2, 5], [0, 1, 5]], [[4, 3, 1], [0, -3, 0]]),
}
# Transforming a vector both ways, in vector multiply-adds. Most of that is its stores.
_TRANSFORM_COST = 5
# Weights beyond L2 arrive at about this many bytes in the time of a vector multiply-add.
_CACHED_BYTES, _FETCHED_BYTES = 640 * 1024, 12
# Transformed weights are up to four times as large, which must not swell a model.
_MOST_WEIGHT_BYTES = 4 << 20
# With fewer channels, the transforms cost what the products save.
_LEAST_CHANNELS = 16
# Fewer tiles make a poor microkernel.
_LEAST_BATCH = 6


def _transformed_input(d: Sequence[Expr]) -> list[Expr]:
    if len(d) == 4:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
    even, odd, near, far = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], d[3] - d[1]
    first, last = 4 * (d[0] - d[2]) + near, d[5] - d[3] - 4 * far
    return [first, even + odd, even - odd, near + 2 * far, near - 2 * far, last]


def _transformed_sums(m: Sequence[Expr]) -> list[Expr]:
    total, gap = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return [m[0] + total, gap - m[3]]
    outer, wide = m[3] + m[4], m[3] - m[4]
    return [m[0] + total + outer, gap + 2 * wide, total + 4 * outer, gap + 8 * wide + m[5]]


def _tiling(op: Convolution2d, isa: InstructionSet, size: int) -> tuple[int, int]:
    """How many tiles there are, and how many of them make a batch."""
    batch, height, width, outputs = op.result.shape
    tiles = batch * ceil_div(height, size) * ceil_div(width, size)
    # A batch's tiles, before and after the products, take half of a core's L2 cache.
    fitting = isa.core.l2 // 2 // ((size + 2) ** 2 * (op.input.shape[3] + outputs) * 4)
    if is_open(tiles):
        return tiles, max(fitting, 12)
    return tiles, ceil_div(tiles, ceil_div(tiles, max(fitting, 12)))


def _best_size(op: Convolution2d, isa: InstructionSet, sizes: Sequence[int]) -> int:
    """0 if no size of tile wins clearly."""
    inputs, outputs = op.input.shape[3], op.result.shape[3]
    costs = {0: typical(multiply_adds(op)) / isa.lanes * 0.8}
    for size in sizes:
        (tiles, batch), places = map(typical, _tiling(op, isa, size)), (size + 2) ** 2
        if (stored := places * inputs * outputs * 4) <= _MOST_WEIGHT_BYTES:
            work = (inputs * outputs + _TRANSFORM_COST * (inputs + outputs)) * places / isa.lanes
            reads = ceil_div(tiles, batch) if stored > _CACHED_BYTES else 1
            costs[size] = (
                max(tiles, isa.accumulators_in_flight / 2) * work + reads * stored / _FETCHED_BYTES
            )
    return min(costs, key=costs.__getitem__)


@dataclass(frozen=True, kw_only=True)
class WinogradPlan(KernelPlan):
    """Tiles of `size` by `size` outputs, `batch` at a time. `tile` is that of the microkernel."""

    size: int
    batch: int
    tile: RegisterTile


class Winograd(Family[Convolution2d, WinogradPlan]):
    name, has_rows = "winograd", False
    sizes: ClassVar[tuple[int, ...]] = (2,)

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if (
            not isinstance(op, Convolution2d)
            or not can_pack(op)
            or op.weights.type.dtype != FLOAT32
        ):
            return False
        is_plain = (op.taps, op.stride, op.dilation, op.groups) == ((3, 3), (1, 1), (1, 1), 1)
        is_deep = op.input.shape[3] >= _LEAST_CHANNELS <= 2 * op.result.shape[3]
        return is_plain and is_deep

    @classmethod
    def suits(cls, op: Convolution2d, isa: InstructionSet) -> bool:
        return _best_size(op, isa, cls.sizes) > 0

    @classmethod
    def planned(cls, op: Convolution2d, site: Site) -> WinogradPlan:
        isa, choices = site.isa, site.choices
        size = choices.pick("winograd", [_best_size(op, isa, cls.sizes) or 2, *cls.sizes])
        tiles, batch = _tiling(op, isa, size)
        inputs, outputs, places = op.input.shape[3], op.result.shape[3], (size + 2) ** 2
        if places * inputs * outputs * 4 <= isa.core.l2 // 4:
            # Such weights are cheap to read again, so a batch stays in L1, and on the stack.
            fitting = STACK_BYTES * 7 // 8 // (places * (inputs + outputs) * 4)
            batch = min(batch, fitting) if fitting >= _LEAST_BATCH else batch
        tile = choose_tile(isa, isa.floats, batch, outputs, choices=choices)
        batch = choices.number("batch", round_up(batch, tile.mr), tiles, tile.mr)
        return WinogradPlan(isa=isa, lanes=isa.lanes, size=size, batch=batch, tile=tile)

    def allocate(self) -> None:
        op, isa, dispatch, nr = self.op, self.isa, self.dispatch, self.plan.tile.nr
        self.size, self.batch, self.side = self.plan.size, self.plan.batch, self.plan.size + 2
        self.inputs, self.outputs = op.input.shape[3], op.result.shape[3]
        segments = Segments(length=self.inputs, pixel_step=self.inputs)
        self.microkernel = Microkernel(isa=isa, product=isa.floats, segments=segments, nr=nr)
        matrix, weights = _WEIGHTS[self.size], np.asarray(constant_value(op.weights))
        places = np.einsum("ay,oyxi,bx->aboi", matrix, weights, matrix, optimize=True)
        packed = np.stack([self.microkernel.pack(each, FLOAT32) for row in places for each in row])
        self.weights = dispatch.constant(packed, self._packing(packed[0].size), is_shared(op))
        self.blocks = packed.shape[1]
        self.bias = dispatch.constant(padded(bias_of(op).astype(FLOAT32), isa.lanes))
        self.zeros = dispatch.constant(np.zeros(self.inputs, FLOAT32))
        self.deep = max(self.outputs, nr)
        # A line more keeps the places of a tile from sharing one set of the cache.
        self.steps = [self.batch * channels + 16 for channels in (self.inputs, self.deep)]
        self.before, self.after = (dispatch.scratch(self.side**2 * n, FLOAT32) for n in self.steps)
        self.halfway = dispatch.scratch(self.side**2 * max(self.inputs, self.deep), FLOAT32)

    def _packing(self, place_size: int) -> Packing:
        """Its terms, and the taps of its columns, each run over both axes."""
        places, factors = map(np.array, _INVERSES[self.size])
        one = self.microkernel.packing(self.outputs)
        both = places[:, None, :, None] * self.side + places[None, :, None, :]
        columns = both.reshape(4, 9, 1) * place_size + one.columns[0]
        products = np.einsum("ay,bx->abyx", factors, factors).reshape(4, 9)
        return Packing(
            rows=one.rows, columns=columns.reshape(4, -1), factors=products.repeat(self.inputs, 1)
        )

    def whole(self) -> None:
        start, stop = self.dispatch.share(_tiling(self.op, self.isa, self.size)[0])
        with loop(start, stop, self.batch) as first:
            count = lesser(stop - first, self.batch)
            with loop(0, count) as slot:
                self._read(*self._corner(first + slot), self.before + slot * self.inputs)
            self._multiply(count)
            with loop(0, count) as slot:
                self._write(*self._corner(first + slot), self.after + slot * self.deep)

    def _corner(self, tile: Index) -> tuple[Index, Expr, Expr]:
        down, across = (ceil_div(n, self.size) for n in self.op.result.shape[1:3])
        top, left = tile // across % down * self.size, tile % across * self.size
        return tile // (down * across), as_index(top), as_index(left)

    def _read(self, image: Index, top: Expr, left: Expr, target: Buffer) -> None:
        (down, across), side, channels = self.op.window, self.side, self.inputs
        with loop(0, side) as column:
            x, cells = left + column - across.before, []
            for y in (top + (row - down.before) for row in range(side)):
                is_inside = (y > -1) & (y < down.extent) & (x > -1) & (x < across.extent)
                cell = self.x.row(y + image * down.extent) + x * self.x.step
                cells.append(cell.or_else(is_inside, self.zeros))
            halfway = [self.halfway + (row * side + column) * channels for row in range(side)]
            self._transform(_transformed_input, cells, halfway, channels)
        with loop(0, side) as row:
            cells = [self.halfway + (row * side + column) * channels for column in range(side)]
            places = [target + (row * side + column) * self.steps[0] for column in range(side)]
            self._transform(_transformed_input, cells, places, channels)

    def _transform(
        self,
        function: Callable[[Sequence[Expr]], list[Expr]],
        sources: Sequence[Buffer],
        targets: Sequence[Buffer],
        channels: int,
    ) -> None:
        with blocks(channels, self.isa.lanes) as first:
            results = function([(each + first).load(self.isa.lanes) for each in sources])
            for target, result in zip(targets, results, strict=True):
                (target + first).store(result)

    def _multiply(self, count: Index) -> None:
        """Slots past `count` hold anything, and nothing reads their sums."""
        rows, width = self.plan.tile.mr, self.plan.tile.nr
        columns, lanes = self.microkernel.vectors, self.isa.lanes
        with (
            loop(0, self.side**2) as place,
            loop(0, self.blocks) as block,
            loop(0, count, rows) as top,
        ):
            sums = [constant(0, FLOAT32, lanes)] * (rows * columns)
            weights = self.weights + (place * self.blocks + block) * (width * self.inputs)
            tiles = self.before + place * self.steps[0] + top * self.inputs
            self.microkernel.accumulate(sums, tiles, weights)
            target = self.after + place * self.steps[1] + block_start(block, self.outputs, width)
            for index, each in enumerate(sums):
                (target + (top + index // columns) * self.deep + index % columns * lanes).store(
                    each
                )

    def _write(self, image: Index, top: Expr, left: Expr, sums: Buffer) -> None:
        (_, height, width, channels), side, lanes = self.op.result.shape, self.side, self.isa.lanes
        with loop(0, side) as column:
            places = [sums + (row * side + column) * self.steps[1] for row in range(side)]
            halfway = [self.halfway + (row * side + column) * self.deep for row in range(self.size)]
            self._transform(_transformed_sums, places, halfway, channels)
        with loop(0, lesser(height - top, self.size)) as row, blocks(channels, lanes) as first:
            start, bias = (
                self.halfway + row * (side * self.deep) + first,
                (self.bias + first).load(lanes),
            )
            results = _transformed_sums([(start + c * self.deep).load(lanes) for c in range(side)])
            pixel = (top + row + image * height) * width + left
            for column, result in enumerate(results):
                is_sure = column < (1 if is_open(width) else width % self.size or self.size)
                with nullcontext() if is_sure else when(left + column < width):
                    self.post_ops.store(result + bias, pixel + column, first, min(channels, lanes))


class FastWinograd(Winograd):
    sizes = (2, 4)
