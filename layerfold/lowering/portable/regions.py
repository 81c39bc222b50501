"""Pooling boxes. A cell's loops are as long as its box asks, and no longer than the image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

from layerfold.dialect import Regional, RoiAlign, RoiPool
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, constant, where
from layerfold.lowering.emit.loops import chunks, loop, summing
from layerfold.lowering.emit.nests import Nests, current_nests, nested, offset_of, strides_of
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.registry import lower_op
from layerfold.support.dimensions import typical

_LANES = 32


@dataclass(frozen=True, kw_only=True)
class _Cell:
    """One cell of one box, for a run of `lanes` channels, or for a single one."""

    place: Sequence[Index]
    sides: Sequence[tuple[Expr, Expr]]
    """Where its box starts and ends: down, then across."""
    pixel: Callable[[Index, Index], Expr]
    lanes: int | None

    def spread(self, scalar: Expr) -> Expr:
        return scalar.splat(self.lanes) if self.lanes else scalar


def _cells(
    op: Regional, operands: Sequence[Tensor], pooled: Callable[[_Cell], Expr], steps: int
) -> Tensor:
    """Each takes at most `steps`. A CPU has vectors of channels."""
    nests, shape = current_nests(), op.result.shape

    def cell(dispatch: Dispatch, at: Sequence[Index], lanes: int | None = None) -> Expr:
        (x, boxes, indices), (box, *place, channel) = map(dispatch.read, operands), at
        # An index that is out of range fails the call, but only afterwards.
        image = indices[box].minimum(op.input.shape[0] - 1).maximum(0).to(INT32).to(INDEX)
        sides = [(boxes[box * 4 + side], boxes[box * 4 + side + 2]) for side in (1, 0)]

        def pixel(row: Index, column: Index) -> Expr:
            first = offset_of([image, row, column, channel], strides_of(op.input.shape))
            return (x + first).load(lanes) if lanes else x[first]

        return pooled(_Cell(place=place, sides=sides, pixel=pixel, lanes=lanes))

    if type(nests) is not Nests:
        return nests.tabulated(shape, FLOAT32, cell, steps)
    dispatch = Dispatch(op.mnemonic, nests.threads)
    with dispatch.body([], math.prod(shape) * 16):
        result = dispatch.result(shape, FLOAT32)
        with nested(dispatch, shape[:3]) as outer:
            for run in chunks(shape[3], _LANES):
                with run.loop() as first:
                    target = result + offset_of([*outer, first], strides_of(shape))
                    target.store(cell(dispatch, [*outer, first], run.size))
    return dispatch.call()[0]


def _within(x: Expr, limit: int) -> Expr:
    """From 0 to `limit`. NaN becomes 0."""
    return where(x > 0, x, 0).minimum(limit)


def _whole(x: Expr) -> Expr:
    return x.to(INT32).to(INDEX)


def _real(index: Index) -> Expr:
    return as_index(index).to(INT32).to(FLOAT32)


def _most_samples(op: RoiAlign, axis: int) -> int:
    """Where a cell chooses many, they are nearly a pixel apart, so only so many meet the image."""
    return op.samples[axis] or op.input.shape[1 + axis] + 12


class _Samples:
    """Those of a cell along one axis. It has `count`, of which a loop's `turns` visit enough."""

    def __init__(self, op: RoiAlign, cell: _Cell, axis: int) -> None:
        start, end = (side - 0.5 * op.half_pixel for side in cell.sides[axis])
        length = end - start if op.half_pixel else (end - start).maximum(1)
        extent = length / op.size[axis]
        self._size, self._extent = op.input.shape[1 + axis], extent
        self._start, self._first = start + _real(cell.place[axis]) * extent, extent.like(0)
        self.count, self.most = extent.like(op.samples[axis]), _most_samples(op, axis)
        self.turns: Index = self.most
        if not op.samples[axis]:
            # A GPU's quotient may lie just above the whole number that it should be.
            count = extent.apply("math.ceil")
            self.count = where((count - 1) * op.size[axis] >= length, count - 1, count)
            # From before the image on, so that a maximum meets a zero if any sample is one.
            before = (-self._start * self.count / extent).apply("math.floor") - 4
            self._first = before.minimum(self.count - 1).maximum(0)
            self.turns = _whole(_within(self.count - self._first, self.most))

    def taps(self, turn: Index) -> tuple[list[tuple[Expr, Expr]], Expr]:
        """A sample's two pixels with their weights, and whether it reads them."""
        place = self._start + (self._first + _real(turn) + 0.5) * self._extent / self.count
        near = _within(place, self._size - 1)
        before, share = _whole(near), near - near.apply("math.floor")
        pixels = (each.minimum(self._size - 1) for each in (before, before + 1))
        is_read = (place >= -1) & (place <= self._size)
        return list(zip(pixels, (1 - share, share), strict=True)), is_read


@lower_op.register
def roi_align(op: RoiAlign, *operands: Tensor) -> Tensor:
    combine = Expr.maximum if op.function == "max" else Expr.__add__

    def pooled(cell: _Cell) -> Expr:
        axes = [_Samples(op, cell, axis) for axis in (0, 1)]
        zero = constant(0, FLOAT32, cell.lanes)
        nothing = zero.like(-math.inf) if op.function == "max" else zero

        def over(samples: _Samples, term: Callable[[Index], Expr]) -> Expr:
            total = [nothing]
            steps = summing(0, samples.turns, total, turns=typical(samples.most))
            with loop(0, samples.turns, carrying=total) if op.function == "max" else steps as turn:
                total[0] = combine(total[0], term(turn))
            return total[0]

        def sample(*turns: Index) -> Expr:
            (rows, down), (columns, across) = map(_Samples.taps, axes, turns)
            pairs = product(rows, columns)
            terms = (cell.pixel(i, j) * cell.spread(a * b) for (i, a), (j, b) in pairs)
            return where(down & across, reduce(combine, terms), zero)

        total = over(axes[0], lambda row: over(axes[1], lambda column: sample(row, column)))
        if op.function != "max":
            total /= cell.spread(axes[0].count * axes[1].count)
        down, across = (as_index(each.turns) > 0 for each in axes)
        return where(down & across, total, zero)

    return _cells(op, operands, pooled, (_most_samples(op, 0) + 1) * (_most_samples(op, 1) + 1))


@lower_op.register
def roi_pool(op: RoiPool, *operands: Tensor) -> Tensor:
    sizes = op.input.shape[1:3]

    def span(cell: _Cell, axis: int) -> tuple[Expr, Expr]:
        size, cells, place = sizes[axis], op.size[axis], cell.place[axis]
        start, end = (_whole(_within(side, size) + 0.5) for side in cell.sides[axis])
        extent = end.maximum(start) - start + 1
        stop = start + (extent * (place + 1) + (cells - 1)) // cells
        return start + extent * place // cells, stop.minimum(size)

    def pooled(cell: _Cell) -> Expr:
        rows, columns = (span(cell, axis) for axis in (0, 1))
        best = [constant(-math.inf, FLOAT32, cell.lanes)]
        with loop(*rows, carrying=best) as row, loop(*columns, carrying=best) as column:
            best[0] = best[0].maximum(cell.pixel(row, column))
        return where((rows[0] < rows[1]) & (columns[0] < columns[1]), best[0], 0)

    steps = math.prod(size // cells + 4 for size, cells in zip(sizes, op.size, strict=True))
    return _cells(op, operands, pooled, steps)
