"""The kernel for depthwise convolutions on images whose height or width is open.

Which tiles reach past an edge is known only when it runs. Those choose, for each cell that they
read, between the input and a pixel of zeros. The others have the code of a fixed width.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np

from layerfold.lowering.cpu.depthwise import Depthwise
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index
from layerfold.lowering.emit.loops import balanced, block_start, branch, loop
from layerfold.lowering.kernels.epilogue import Accumulators

Cell = Callable[[Index, Index], Buffer]
"""The channels of a tile's input, at a row of its window and a column from its first."""


class OpenDepthwise(Depthwise):
    is_open = True

    def allocate(self) -> None:
        super().allocate()
        type = self.source.type
        self.zeros = self.dispatch.constant(np.full(self.channels, type.zero_point, type.dtype))

    def row(self, y: Index) -> None:
        down, across = self.down, self.across
        top = as_index(y % down.outputs * down.stride - down.before)
        for index, tiles in enumerate(balanced(across.outputs, self.plan.pixels)):
            with tiles.loop() as first:
                left = as_index(first * across.stride - across.before)
                emit = partial(self._open_tile, y, first, tiles.size, top, left)
                is_padded = down.is_padded or across.is_padded
                if index or not is_padded:
                    emit(is_padded)
                    continue
                end = left + ((tiles.size - 1) * across.stride + across.span)
                is_inside = (left >= 0) & (end <= across.extent)
                if self.plan.loop != "rows":
                    is_inside &= (top >= 0) & (top + down.span <= down.extent)
                branch(is_inside, partial(emit, False), partial(emit, True))

    def _open_tile(
        self, line: Index, first: Index, pixels: int, top: Expr, left: Expr, has_edges: bool
    ) -> None:
        down, across = self.down, self.across
        with loop(0, self.blocks) as block:
            channel = block_start(block, self.channels, self.width)

            def cell(tap: Index, column: Index) -> Buffer:
                y, x = top + tap * down.dilation, left + column
                found = self.x.row(y + line // down.outputs * down.extent) + left * self.step
                found += column * self.step
                if not has_edges:
                    return found + channel
                is_inside = _is_below(x, across.extent)
                if down.is_padded and self.plan.loop != "rows":
                    is_inside &= _is_below(y, down.extent)
                return found.or_else(is_inside, self.zeros) + channel

            def store(batch: range, sums: list[list[Expr]]) -> None:
                start = line * across.outputs + first
                pairs = zip(batch, sums, strict=True)
                self.epilogue.store(channel, [Accumulators(start + p, x) for p, x in pairs])

            weights, bias = self.weights + block * self.block_size, self.bias + channel
            if self.plan.loop == "rows":
                return store(range(pixels), self._by_rows(pixels, top, cell, weights, bias))

            def column(index: Index) -> list[Expr]:
                return self._operands([cell(tap, index) for tap in range(down.size)])

            kept = cache(column)
            for start in range(0, pixels, self.plan.together):
                batch = range(start, min(start + self.plan.together, pixels))
                if self.plan.loop == "unrolled":
                    store(batch, [self._unrolled(pixel, kept, weights, bias) for pixel in batch])
                else:
                    store(batch, self._by_columns(batch, column, weights, bias))
        return None

    def _by_rows(
        self, pixels: int, top: Expr, cell: Cell, weights: Buffer, bias: Buffer
    ) -> list[list[Expr]]:
        down, across, lanes, readers = self.down, self.across, self.width, defaultdict(list)
        for pixel, tap in product(range(pixels), range(across.size)):
            readers[pixel * across.stride + tap * across.dilation].append((pixel, tap))
        sums = self._start(bias) * pixels
        with loop(*self._rows_inside(top), carrying=sums) as i:
            own = [(weights + (j * down.size + i) * lanes).load(lanes) for j in range(across.size)]
            for column in sorted(readers):
                (x,) = self._operands([cell(i, column)])
                for pixel, tap in readers[column]:
                    sums[pixel] = self.isa.fma(sums[pixel], x, own[tap])
        return [[each] for each in sums]

    def _by_columns(
        self, pixels: range, column: Callable[[Index], list[Expr]], weights: Buffer, bias: Buffer
    ) -> list[list[Expr]]:
        across, vectors = self.across, self.vectors
        sums = [each for _ in pixels for each in self._start(bias)]
        with loop(0, across.size, carrying=sums) as tap:
            for own, pixel in zip(range(0, len(sums), vectors), pixels, strict=True):
                operands = column(tap * across.dilation + pixel * across.stride)
                sums[own : own + vectors] = self._add(sums[own:][:vectors], operands, weights, tap)
        return [sums[own:][:vectors] for own in range(0, len(sums), vectors)]


def _is_below(index: Expr, extent: int) -> Expr:
    """As an unsigned number, a negative one is above any extent."""
    return index.to(np.int64).to(np.uint64) < extent
