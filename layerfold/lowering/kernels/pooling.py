"""The maximum or the average of one window, for a vector of channels."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product, starmap

from layerfold.dialect import Op, Pooling2d, Slide
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant
from layerfold.lowering.emit.loops import summing
from layerfold.lowering.emit.quantization import centered, saturate, weighted_sum
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.kernels.isa import VectorIsa
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.lowering.portable.pooling import cells_in_window
from layerfold.numerics.pooling import average_multipliers, cell_counts, divisors, every_count
from layerfold.numerics.quantization import linear
from layerfold.support.dimensions import is_at_least, is_open

# A larger window is a loop.
_MOST_UNROLLED = 9


def is_pooled(op: Op) -> bool:
    if not isinstance(op, Pooling2d) or op.function == "l2" or math.prod(op.size) > 2**22:
        return False
    is_plain = all(x.type.dtype in (FLOAT32, *BYTES) for x in (op.input, op.result))
    if is_open(op.image[1:3]):
        has_cells = all(is_at_least(a.size - 1, x) for a in op.window for x in (a.before, a.after))
    else:
        has_cells = bool(cell_counts(op, False).all())
    return is_plain and has_cells and not is_open(op.image[3])


class PoolWindows:
    def __init__(self, op: Pooling2d, dispatch: Dispatch, isa: VectorIsa, lanes: int) -> None:
        self.op, self.isa, self.lanes, self.is_max = op, isa, lanes, op.function == "max"
        if not self.is_max:
            is_real = op.result.type.is_float
            by = every_count(op) if is_open(op.image[1:3]) else divisors(op)
            tables = [by.astype(FLOAT32)] if is_real else average_multipliers(op, by)
            self.tables = list(map(dispatch.constant, tables))

    def pooled(self, source: Pixels, y: Index, x: Index, channel: Index, used: int) -> Expr:
        """The rows of all the images of a batch are numbered in turn."""
        down, across = self.op.window
        image, top = y // down.outputs * down.extent, y % down.outputs * down.stride - down.before

        def cell(row: Index, column: Index) -> Expr:
            start = source.row(image + row) + column * source.step + channel
            return start.load(used).padded(self.lanes)

        corner = as_index(top), as_index(x * across.stride - across.before)
        if self.is_max:
            return self._maximum(cell, corner)
        if is_open(self.op.image[1:3]):
            count = cells_in_window(self.op, corner, self.op.count_padding)
            return self._average(cell, corner, count - 1)
        return self._average(cell, corner, y % down.outputs * across.outputs + x)

    def _fold(
        self, step: Callable[[Expr, Index, Index], Expr], start: Expr, corner: Sequence[Expr]
    ) -> Expr:
        """Over the cells of the window that are not padding. A maximum needs no blocks."""
        rows, columns = (
            (first.maximum(0), (first + axis.size).minimum(axis.extent))
            for first, axis in zip(corner, self.op.window, strict=True)
        )
        total = [start]
        height, width = (1, 1) if self.is_max else self.op.size
        with (
            summing(*rows, total, width, turns=height) as row,
            summing(*columns, total, turns=width) as column,
        ):
            total[0] = step(total[0], row, column)
        return total[0]

    def _maximum(self, cell: Callable[[Index, Index], Expr], corner: Sequence[Expr]) -> Expr:
        """Padding is read as the nearest cell, which is in the window anyway."""
        source, result, maximum = self.op.input.type, self.op.result.type, self.isa.maximum
        is_small = math.prod(self.op.size) <= _MOST_UNROLLED

        def places(first: Expr, axis: Slide) -> list[Expr]:
            taps = [first + tap for tap in range(axis.size if is_small else 1)]
            return (
                [each.maximum(0).minimum(axis.extent - 1) for each in taps]
                if axis.is_padded
                else taps
            )

        peak = reduce(maximum, starmap(cell, product(*map(places, corner, self.op.window))))
        if not is_small:
            peak = self._fold(lambda kept, *place: maximum(kept, cell(*place)), peak, corner)
        if source.quantization == result.quantization and source.dtype == result.dtype:
            return peak
        return saturate(weighted_sum(linear(result, source), centered(peak, source)), result)

    def _average(
        self, cell: Callable[[Index, Index], Expr], corner: Sequence[Expr], entry: Index
    ) -> Expr:
        source, result = self.op.input.type, self.op.result.type
        zeros = constant(0, FLOAT32 if source.is_float else INT32, self.lanes)
        sums = self._fold(lambda total, *at: total + centered(cell(*at), source), zeros, corner)
        numbers = [table[entry].splat(self.lanes) for table in self.tables]
        if result.is_float:
            return sums / numbers[0]
        multiplier, shift = numbers
        return saturate((sums.to(INT64) * multiplier + (1 << shift - 1)) >> shift, result)
