"""The kernel for depthwise convolutions.

    for each row of the output:
        for each tile of neighbouring pixels:
            for each block of channels:
                for each column of the input that the tile reads:
                    load it once, and add it to every sum whose window has it

No padded copy is made. A row above or below the image is read from a constant row of zeros, and
tiles that reach past a side get code of their own. Where one instruction sums several products,
they are the taps of a column, one above the other.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, product
from typing import ClassVar, Literal

import numpy as np

from layerfold.dialect import DepthwiseConvolution2d, Op, Slide
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant
from layerfold.lowering.emit.loops import Pieces, balanced, block_start, loop
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.factors import (
    Factors,
    block_places,
    can_pack,
    centered_weights,
    in_blocks,
    in_parts,
    is_shared,
    padded,
)
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.signature import Array

# Multiply-adds in a tile. More would reload fewer columns, but a tile's code appears three times.
_TILE_BUDGET, _MOST_PIXELS = 72, 8
# With more taps, that budget gives too few pixels to hide the latency of a float multiply-add.
_MOST_KEPT = 12
# A sweep is unrolled too. Besides sums and weights, it needs registers for a column or two.
_MOST_SWEPT, _SPARE = 25, 10
# A window is unrolled, anew for each pixel whose window reaches past a side. These limits keep that
# to a few seconds of compiling.
_MOST_TAPS, _MOST_EDGE_TAPS = 128, 1500

Loop = Literal["unrolled", "columns", "rows", "swept"]


def has_wide_edges(op: DepthwiseConvolution2d) -> bool:
    """Whether only its padding at the sides keeps it from the kernel."""
    if is_open(op.image[1:3]):
        return False
    taps, across = math.prod(op.taps), op.window[1]
    edges = min((across.before + across.after) // across.stride, across.outputs)
    return taps <= _MOST_TAPS and taps * edges > _MOST_EDGE_TAPS


@dataclass(frozen=True, kw_only=True)
class DepthwisePlan(KernelPlan):
    """A tile is `pixels` by `lanes` channels, and `together` of its pixels are finished at once.

    Its window is `unrolled`, or a loop over its `columns`, or one over its `rows`. Or each group
    of its rows is `swept` along the whole tile, with their weights in registers.
    """

    pixels: int
    together: int
    loop: Loop


class Depthwise(Family[DepthwiseConvolution2d, DepthwisePlan]):
    name = "depthwise"
    is_open: ClassVar[bool] = False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, DepthwiseConvolution2d) or not can_pack(op) or op.multiplier > 1:
            return False
        if is_open(op.image[1:3]) != cls.is_open:
            return False
        return math.prod(op.taps) <= _MOST_TAPS and not has_wide_edges(op)

    @classmethod
    def window(cls, op: DepthwiseConvolution2d) -> Slide:
        return op.window[0]

    @classmethod
    def planned(cls, op: DepthwiseConvolution2d, site: Site) -> DepthwisePlan:
        isa, (down, across), is_float = site.isa, op.window, not op.input.type.quantization
        product, pick, taps = isa.product_for(op), site.choices.pick, math.prod(op.taps)
        groups, needed = ceil_div(down.size, product.depth), ceil_div(op.result.shape[3], isa.lanes)
        parts = len(in_parts(centered_weights(op), product.weight))

        def fits(vectors: int, pixels: int = 1) -> bool:
            """Whether the columns that so many pixels read can stay in registers."""
            columns = (pixels - 1) * across.stride + across.span
            return isa.reads_memory or columns * groups * vectors <= isa.registers // 2

        def swept(vectors: int) -> int:
            return min((isa.registers - _SPARE) // vectors - across.size * parts, _MOST_PIXELS)

        most = 1 if is_float else isa.vectors_per_load
        while most > 2 and not fits(most):
            most //= 2
        widths = [n for n in (4, 2, 1) if n <= min(1 if is_float else 4, needed)]
        vectors = min((n for n in widths if n <= most), key=lambda n: round_up(needed, n))
        few, can_sweep = 1 if is_float else min(2, needed), not cls.is_open and taps <= _MOST_SWEPT
        # A whole window's weights would leave no registers for a tile of accumulators.
        is_tall = down.size > 1 and taps > _MOST_KEPT and across.size + _MOST_PIXELS < isa.registers
        loops: list[Loop] = ["rows"] if is_float and is_tall else []
        loops += ["swept"] if can_sweep and not isa.reads_memory and swept(few) >= 4 else []
        loops += ["unrolled", "columns"] if fits(vectors) else ["columns", "unrolled"]
        loops += ["rows"] if is_float else []
        loop = pick("loop", [*loops, "swept"] if can_sweep else loops)
        vectors = (
            pick("lanes", [n * isa.lanes for n in (few if loop == "swept" else vectors, *widths)])
            // isa.lanes
        )
        together = 4 // vectors
        while loop == "unrolled" and together > 1 and not fits(vectors, together):
            together //= 2
        best = {
            "rows": _MOST_PIXELS,
            "swept": swept(vectors),
            "columns": together,
            "unrolled": _TILE_BUDGET // (across.size * parts * groups * vectors),
        }
        sizes = min(max(best[loop], 1), _MOST_PIXELS), 4, 8, 6, 12, 2, 16, 1
        pixels = pick("pixels", sizes, range(1, 17))
        if loop in ("rows", "swept"):
            together = pixels
        return DepthwisePlan(
            isa=isa, lanes=vectors * isa.lanes, pixels=pixels, together=together, loop=loop
        )

    def allocate(self) -> None:
        op, self.width = self.op, self.plan.lanes
        self.down, self.across = op.window
        self.channels, self.step = op.result.shape[3], self.x.step
        self.factors = Factors(op, self.isa)
        self.product, self.vectors = self.factors.product, self.width // self.isa.lanes
        packed = self._pack(self.factors.weights[:, 0])
        self.blocks, _, self.parts, self.groups, *_ = packed.shape
        self.block_size = packed[0].size
        self.epilogue = Epilogue(op, self.post_ops, self.width)
        self.weights = self.dispatch.constant(packed, self._packing(), is_shared(op))
        self.bias = self.dispatch.constant(padded(self.factors.bias, self.width))

    def _pack(self, weights: Array) -> Array:
        """`[channel, down, across]` as `[block, across, part, group, channel, depth]`."""
        depth, dtype = self.product.depth, self.product.weight
        parts = np.stack(in_parts(weights, dtype), axis=1)
        parts = padded(parts, round_up(self.down.size, depth), axis=2)
        grouped = parts.reshape(*parts.shape[:2], -1, depth, self.across.size)
        return in_blocks(grouped, self.width).transpose(0, 5, 2, 3, 1, 4).astype(dtype)

    def _packing(self) -> Packing:
        depth, (block, lane) = self.product.depth, block_places(self.channels, self.width)
        part, y, x = np.indices((self.parts, *self.op.taps)).reshape(3, self.parts, -1)
        group = (x * self.parts + part) * self.groups + y // depth
        return Packing(
            rows=block * self.block_size + lane * depth,
            columns=group * self.width * depth + y % depth,
        )

    def row(self, y: Index) -> None:
        if self.plan.loop == "rows":
            return self._by_window_rows(y)
        rows = self._rows(y)
        for tiles in _tiles(self.across, self.plan.pixels):
            with tiles.loop() as first, loop(0, self.blocks) as block:
                self._tile(rows, tiles, y, first, block)
        return None

    def _by_window_rows(self, line: Index) -> None:
        """A loop over the window's rows within the image. Each has its weights in registers."""
        down, across, lanes = self.down, self.across, self.width
        top = as_index(line % down.outputs * down.stride - down.before)
        inside = self._rows_inside(top)
        for tiles in _tiles(across, self.plan.pixels):
            with tiles.loop() as first, loop(0, self.blocks) as block:
                channel = block_start(block, self.channels, lanes)
                left = (first * across.stride - across.before) * self.step + channel
                sums = self._start(self.bias + channel) * tiles.size
                with loop(*inside, carrying=sums) as i:
                    row = self.x.row(top + i * down.dilation + line // down.outputs * down.extent)
                    packed = self.weights + block * self.block_size + i * lanes
                    weights = [
                        (packed + j * down.size * lanes).load(lanes) for j in range(across.size)
                    ]
                    for column, readers in _readers(across, tiles.size):
                        if _is_inside(across, tiles.first, column):
                            (x,) = self._operands([row + left + column * self.step])
                            for pixel, tap in readers:
                                sums[pixel] = self.isa.fma(sums[pixel], x, weights[tap])
                pixels = line * across.outputs + first
                self.epilogue.store(
                    channel, [Accumulators(pixels + p, [s]) for p, s in enumerate(sums)]
                )

    def _rows_inside(self, top: Expr) -> tuple[Expr, Expr]:
        """The taps, from and to, of a window that begins at this row."""
        down = self.down
        start, stop = (
            ((edge - top).maximum(0) + (down.dilation - 1)) // down.dilation
            for edge in (0, down.extent)
        )
        return start, stop.minimum(down.size)

    def _rows(self, line: Index) -> list[Buffer]:
        """Where each row of the window starts, for this row of the output."""
        down, size = self.down, self.across.extent * self.step
        if down.is_padded:
            zeros = self.dispatch.constant(
                np.full(size, self.source.type.zero_point, self.source.type.dtype)
            )
        rows = []
        for tap in range(down.size):
            top = tap * down.dilation - down.before
            y = as_index(line % down.outputs * down.stride + top)
            row = self.x.row(line // down.outputs * down.extent + y)
            always_inside = top >= 0 and top + (down.outputs - 1) * down.stride < down.extent
            rows.append(row if always_inside else row.or_else((y > -1) & (y < down.extent), zeros))
        return rows

    def _tile(
        self, rows: list[Buffer], tiles: Pieces, line: Index, first: Index, block: Index
    ) -> None:
        across, channel = self.across, block_start(block, self.channels, self.width)
        left = (first * across.stride - across.before) * self.step + channel
        rows = [row + left for row in rows]
        weights, bias = self.weights + block * self.block_size, self.bias + channel

        @cache
        def column(index: int) -> list[Expr]:
            if not _is_inside(across, tiles.first, index):
                return self._padding()
            return self._operands([row + index * self.step for row in rows])

        together, start = self.plan.together, line * across.outputs + first
        for batch in range(0, tiles.size, together):
            pixels = range(batch, min(batch + together, tiles.size))
            if self.plan.loop == "unrolled":
                sums = [self._unrolled(pixel, column, weights, bias) for pixel in pixels]
            elif self.plan.loop == "swept":
                sums = self._swept(tiles, rows, weights, bias)
            else:
                sums = self._looped(pixels, rows, tiles.first, weights, bias)
            finished = [Accumulators(start + p, each) for p, each in zip(pixels, sums, strict=True)]
            self.epilogue.store(channel, finished)

    def _start(self, bias: Buffer) -> list[Expr]:
        lanes = self.isa.lanes
        return [(bias + vector * lanes).load(lanes) for vector in range(self.vectors)]

    def _add(self, sums: list[Expr], column: list[Expr], weights: Buffer, tap: Index) -> list[Expr]:
        """One pixel's sums, with the products of one column of its window."""
        size, operands = self.isa.lanes * self.product.depth, column * self.parts
        for index, activations in enumerate(operands):
            packed = (weights + (tap * len(operands) + index) * size).load(size)
            vector = index % self.vectors
            sums[vector] = self.isa.multiply_add(sums[vector], activations, packed)
        return sums

    def _unrolled(
        self, pixel: int, column: Callable[[int], list[Expr]], weights: Buffer, bias: Buffer
    ) -> list[Expr]:
        across, sums = self.across, self._start(bias)
        for tap in range(across.size):
            self._add(sums, column(pixel * across.stride + tap * across.dilation), weights, tap)
        return sums

    def _swept(
        self, tiles: Pieces, rows: list[Buffer], weights: Buffer, bias: Buffer
    ) -> list[list[Expr]]:
        """Nothing is stored until the end, and nothing is loaded twice."""
        depth, size = self.product.depth, self.isa.lanes * self.product.depth
        sums = [self._start(bias + self.isa.anew(0)) for _ in range(tiles.size)]

        @cache
        def packed(tap: int, part: int, group: int, vector: int) -> Expr:
            place = ((tap * self.parts + part) * self.groups + group) * self.vectors + vector
            start: Buffer = weights + place * size
            return start.load(size)

        for group in range(self.groups):
            for column, readers in _readers(self.across, tiles.size):
                cells = [row + column * self.step for row in rows[group * depth :][:depth]]
                is_inside = _is_inside(self.across, tiles.first, column)
                operands = self._operands(cells) if is_inside else self._padding()[: self.vectors]
                for (pixel, tap), part in product(readers, range(self.parts)):
                    for v, x in enumerate(operands):
                        w = packed(tap, part, group, v)
                        sums[pixel][v] = self.isa.multiply_add(sums[pixel][v], x, w)
        return sums

    def _looped(
        self, pixels: range, rows: list[Buffer], first: int, weights: Buffer, bias: Buffer
    ) -> list[list[Expr]]:
        """With a loop over the window's columns: unrolled, LLVM would load them all, and spill."""
        across, vectors = self.across, self.vectors
        sums = [each for _ in pixels for each in self._start(bias)]

        def inside(tap: int) -> list[bool]:
            offset = tap * across.dilation
            return [_is_inside(across, first, p * across.stride + offset) for p in pixels]

        for flags, alike in groupby(range(across.size), inside):
            taps = list(alike)
            with loop(taps[0], taps[-1] + 1, carrying=sums) as tap:
                cells = [row + tap * (across.dilation * self.step) for row in rows]
                for index, (pixel, is_inside) in enumerate(zip(pixels, flags, strict=True)):
                    step, own = pixel * across.stride * self.step, index * vectors
                    column = (
                        self._operands([cell + step for cell in cells])
                        if is_inside
                        else self._padding()
                    )
                    sums[own : own + vectors] = self._add(
                        sums[own:][:vectors], column, weights, tap
                    )
        return [sums[index * vectors :][:vectors] for index in range(len(pixels))]

    def _operands(self, cells: list[Buffer]) -> list[Expr]:
        """A column of the input: for each group of taps, an operand for each vector of sums."""
        loaded = [cell.load(min(self.width, self.channels)).padded(self.width) for cell in cells]
        if not self.source.type.quantization:
            return loaded
        depth, size = self.product.depth, self.isa.lanes * self.product.depth
        groups = (
            self.isa.interleave(loaded[i:][:depth], depth) for i in range(0, len(cells), depth)
        )
        converted = map(self.factors.activations, groups)
        return [
            group[v * size : (v + 1) * size] for group in converted for v in range(self.vectors)
        ]

    def _padding(self) -> list[Expr]:
        """A column of padding. Codes must be multiplied even so: the bias expects them."""
        if not self.source.type.quantization:
            return []
        size = self.isa.lanes * self.product.depth
        zeros = constant(self.factors.zero, self.product.activation, size)
        return [zeros] * (self.groups * self.vectors)


def _readers(across: Slide, pixels: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each column that a tile reads, with the pixels and the taps that do."""
    readers = defaultdict(list)
    for pixel, tap in product(range(pixels), range(across.size)):
        readers[pixel * across.stride + tap * across.dilation].append((pixel, tap))
    return sorted(readers.items())


def _is_inside(across: Slide, pixel: int, column: int) -> bool:
    return 0 <= pixel * across.stride - across.before + column < across.extent


def _tiles(across: Slide, pixels: int) -> list[Pieces]:
    """The tiles of a row. Neighbours share a run if the same columns of theirs are padding."""

    def padding(size: int, first: int) -> list[bool]:
        columns = range((size - 1) * across.stride + across.span)
        return [_is_inside(across, first, column) for column in columns]

    runs = []
    for run in balanced(across.outputs, pixels):
        firsts = range(run.first, run.first + run.count * run.size, run.size)
        for _, alike in groupby(firsts, partial(padding, run.size)):
            first, *others = alike
            runs.append(Pieces(first=first, count=1 + len(others), size=run.size))
    return runs
