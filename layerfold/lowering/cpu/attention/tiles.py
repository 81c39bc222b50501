"""Attention for NR queries of one head, each in a lane of its own.

pack the queries, transposed
for each block of keys:
    scores[key, query] = keys @ queries                      a GEMM, whose left side is the keys
    raise the peaks; make powers of the scores; add them up  no lane meets another
    sums[channel, query] = sums * decay + values.T @ powers  a GEMM, whose left side is the values
store the sums over the totals, transposed
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.cpu.attention.spans import each_block, open_span
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Segments
from layerfold.lowering.cpu.gemm.tiling import RegisterTile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import (
    Expr,
    Index,
    as_index,
    concatenate,
    constant,
    vector_of,
    where,
)
from layerfold.lowering.emit.loops import balanced, chunks, covering, loop, when
from layerfold.lowering.kernels.attention import LOWEST, Operands, greater, power

# A transpose takes so many rows and columns at a time.
_SIDE = 4


class Tiles:
    def __init__(
        self, x: Operands, isa: InstructionSet, dispatch: Dispatch, tile: RegisterTile, block: int
    ) -> None:
        self.x, self.isa, self.mr, self.nr, self.block = x, isa, tile.mr, tile.nr, block
        self.columns = range(0, tile.nr, isa.lanes)
        rows = x.depth, block, x.channels, 1, 1
        memory = dispatch.scratch(sum(rows) * tile.nr, FLOAT32)
        self.queries, self.scores, self.sums, self.peaks, self.totals = (
            memory + sum(rows[:index]) * tile.nr for index in range(len(rows))
        )

    def _row(self, memory: Buffer, row: Index = 0) -> list[Expr]:
        return [(memory + row * self.nr + each).load(self.isa.lanes) for each in self.columns]

    def _put(self, memory: Buffer, row: Index, vectors: Sequence[Expr]) -> None:
        for column, vector in zip(self.columns, vectors, strict=True):
            (memory + row * self.nr + column).store(vector)

    def _full(self, number: float) -> list[Expr]:
        return [constant(number, FLOAT32, self.isa.lanes)] * len(self.columns)

    def attend(self, item: Index, head: Index, top: Index) -> None:
        """Lanes past the last query repeat it."""
        x, gain = self.x, self.x.op.gain
        last = (x.queries - 1 - as_index(top)).minimum(self.nr - 1)
        self._transpose(
            lambda i: x.query.at(item, head, top + last.minimum(i)), x.depth, self.queries, gain
        )
        self._put(self.peaks, 0, self._full(LOWEST))
        with loop(0, x.channels) as channel:
            self._put(self.sums, channel, self._full(0))
        self._put(self.totals, 0, self._full(0))
        position, mask = x.position(item, top), x.mask
        seen, opened = x.seen(position, position + last), None
        if mask:
            rows = 1 if mask.strides[2] == 0 else last + 1
            opened = open_span(seen, lambda i: mask.at(item, head, top + i), rows, self.isa.lanes)
        with each_block(seen, opened, self._lowest_peak, self.block) as (first, count):
            masks = mask.at(item, head, top) + first if mask else None
            if mask and masks and (step := mask.strides[2]) != 0:
                self._transpose(lambda i: masks + last.minimum(i) * step, count, self.scores)
            keys, values = (each.at(item, head // x.group, first) for each in (x.key, x.value))
            peaks = self._score(keys, count, masks, position - first)
            self._weigh(values, count, self._exponentiate(peaks, count))
        self._store((item, head), top, last)

    def _lowest_peak(self) -> Expr:
        return self.peaks.load(self.nr).folded(lambda a, b: where(a < b, a, b)).scalars()[0]

    def _transpose(
        self, row: Callable[[Index], Buffer], count: Index, target: Buffer, gain: float = 1
    ) -> None:
        """`count` elements of each of NR rows, as so many rows of NR."""
        with loop(0, self.nr, _SIDE) as top:
            rows = [row(top + index) for index in range(_SIDE)]
            for run in chunks(count, _SIDE):
                with run.loop() as first:
                    loaded = concatenate([(each + first).load(run.size) for each in rows])
                    turned = _transposed(loaded if gain == 1 else loaded * gain, _SIDE)
                    for index, column in enumerate(turned):
                        (target + (first + index) * self.nr + top).store(column)

    def _score(self, keys: Buffer, count: Expr, masks: Buffer | None, position: Expr) -> list[Expr]:
        """Gives the new peaks. The first query has that `position` among these keys."""
        x, isa, peaks = self.x, self.isa, self._row(self.peaks)
        segments = Segments(length=x.depth, pixel_step=x.key.strides[2])
        microkernel = Microkernel(isa=isa, product=isa.floats, segments=segments, nr=self.nr)
        for tiles in balanced(count, self.mr):
            with tiles.loop() as top:
                sums = self._full(0) * tiles.size
                microkernel.accumulate(sums, keys + top * segments.pixel_step, self.queries)
                for index, scores in enumerate(microkernel.by_pixel(sums)):
                    terms = self._mask(masks, top + index)
                    self._put(self.scores, top + index, list(map(x.finished, scores, terms)))
        self._limit(count, position)
        with loop(0, count, carrying=peaks) as key:
            peaks[:] = map(greater, peaks, self._row(self.scores, key))
        return peaks

    def _mask(self, masks: Buffer | None, key: Index) -> Sequence[Expr | None]:
        if not masks or not self.x.mask:
            return [None] * len(self.columns)
        if self.x.mask.strides[2] != 0:
            return self._row(self.scores, key)
        return [(masks + key).load(1).padded(self.isa.lanes)] * len(self.columns)

    def _limit(self, count: Expr, position: Expr) -> None:
        """Hide from each query the keys beyond its reach. Those are at the ends of a block."""
        lanes, (before, after) = self.isa.lanes, self.x.reach
        numbers = vector_of([constant(lane, INT32) for lane in range(self.nr)])

        def hide(start: Index, stop: Index, is_seen: Callable[[Expr], Expr]) -> None:
            with loop(start, stop) as key:
                own = (key - position).to(INT32).splat(lanes)
                aheads = (own - numbers[column : column + lanes] for column in self.columns)
                pairs = zip(aheads, self._row(self.scores, key), strict=True)
                self._put(self.scores, key, [where(is_seen(a), s, -math.inf) for a, s in pairs])

        if before is not None:
            hide(0, (position + (self.nr - before)).minimum(count), lambda x: x >= -before)
        if after is not None:
            hide((position + (after + 1)).maximum(0), count, lambda x: x <= after)

    def _exponentiate(self, peaks: list[Expr], count: Expr) -> list[Expr]:
        """Gives what the sums so far must be multiplied by."""
        exp = partial(power, exp2=self.isa.exp2)
        decays, added = list(map(exp, self._row(self.peaks), peaks)), self._full(0)
        with loop(0, count, carrying=added) as key:
            self._put(self.scores, key, powers := [*map(exp, self._row(self.scores, key), peaks)])
            added[:] = map(Expr.__add__, added, powers)
        self._put(self.totals, 0, list(map(self.isa.fma, added, self._row(self.totals), decays)))
        self._put(self.peaks, 0, peaks)
        return decays

    def _weigh(self, values: Buffer, count: Expr, decays: list[Expr]) -> None:
        isa, vectors, each = self.isa, len(self.columns), self.isa.steps_per_load
        for tiles in balanced(self.x.channels, self.mr):
            with tiles.loop() as top:
                sums = self._full(0) * tiles.size
                with loop(0, count, carrying=sums) as key:
                    powers = self._row(self.scores, key)
                    start = values + key * self.x.value.strides[2] + top
                    for row in range(tiles.size):
                        if row % each == 0:
                            loaded = (start + row).load(min(each, tiles.size - row))
                        value = isa.broadcast(loaded, row % each, 1)
                        for index, vector in enumerate(powers, row * vectors):
                            sums[index] = isa.fma(sums[index], value, vector)
                for row in range(tiles.size):
                    added, old = sums[row * vectors :][:vectors], self._row(self.sums, top + row)
                    self._put(self.sums, top + row, list(map(isa.fma, added, old, decays)))

    def _store(self, head: tuple[Index, Index], top: Index, last: Expr) -> None:
        x, totals = self.x, self._row(self.totals)
        with loop(0, x.channels) as channel:
            self._put(self.sums, channel, [*map(x.averaged, self._row(self.sums, channel), totals)])
        with loop(0, last + 1, _SIDE) as left:
            for run in covering(x.channels, _SIDE):
                with run.loop() as first:
                    rows = (self.sums + (first + i) * self.nr + left for i in range(run.size))
                    loaded = concatenate([each.load(_SIDE) for each in rows])
                    for index, means in enumerate(_transposed(loaded, run.size)):
                        with when(left + index <= last):
                            x.store(means, (*head, top + left + index), first)


def _transposed(matrix: Expr, rows: int) -> list[Expr]:
    """The columns of a matrix whose rows follow each other in one vector."""
    columns = len(matrix) // rows
    turned = matrix[[row * columns + column for column in range(columns) for row in range(rows)]]
    return [turned[first : first + rows] for first in range(0, len(turned), rows)]
