"""Attention for one query of each head, with channels in the lanes.

for each block of keys:                    a cache is then read in order, and once
    for each few heads that share them:
        scores, by dot products; the softmax so far; sums += powers @ values
"""

import math

from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.attention.spans import each_block, open_span
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, Index, as_index, concatenate, constant, where
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.kernels.attention import LOWEST, Operands, greater, power
from layerfold.support.integers import ceil_div, round_up

# The accumulators of each head, for keys or for vectors of channels.
_SIDE_BY_SIDE = 4
# How many keys ahead the cache is fetched.
_AHEAD = 32


class Rows:
    def __init__(self, x: Operands, isa: InstructionSet, dispatch: Dispatch, block: int) -> None:
        self.x, self.isa, self.block = x, isa, block
        most = (isa.registers - _SIDE_BY_SIDE) // (_SIDE_BY_SIDE + 1)
        self.together = max(n for n in range(1, most + 1) if x.group % n == 0)
        self.own = dispatch.share(x.heads // self.together)
        self.width, self.stride = round_up(x.channels, isa.lanes), block + isa.lanes
        self.state = dispatch.scratch(x.heads * (self.width + 2 * isa.lanes), FLOAT32)
        self.scores = dispatch.scratch(self.together * self.stride, FLOAT32)

    def _kept(self, head: Index) -> tuple[Buffer, Buffer, Buffer]:
        """Its peak in each lane, its total spread over the lanes, and its sums."""
        lanes = self.isa.lanes
        peak = self.state + head * (self.width + 2 * lanes)
        return peak, peak + lanes, peak + 2 * lanes

    def attend(self, item: Index, query: Index) -> None:
        x, lanes, mask = self.x, self.isa.lanes, self.x.mask
        low, high = (each * self.together for each in self.own)
        with loop(low, high) as head:
            peak, total, _ = self._kept(head)
            peak.store(constant(LOWEST, FLOAT32, lanes))
            with loop(0, self.width + lanes, lanes) as first:
                (total + first).store(constant(0, FLOAT32, lanes))

        def lowest_peak() -> Expr:
            lowest = [constant(0, FLOAT32)]
            with loop(low, high, carrying=lowest) as head:
                lowest[0] = where((peak := self._kept(head)[0][0]) < lowest[0], peak, lowest[0])
            return lowest[0]

        position = x.position(item, query)
        seen, opened = x.seen(position, position), None
        if mask:
            rows = 1 if mask.strides[1] == 0 else high - low
            opened = open_span(seen, lambda i: mask.at(item, low + i, query), rows, lanes)
        with (
            each_block(seen, opened, lowest_peak, self.block) as (first, count),
            loop(low, high, self.together) as head,
        ):
            heads = [head + index for index in range(self.together)]
            keys, values = (each.at(item, head // x.group, first) for each in (x.key, x.value))
            masks = [mask.at(item, each, query) + first if mask else None for each in heads]
            self._score([x.query.at(item, each, query) for each in heads], keys, count, masks)
            decays = [self._exponentiate(i, each, count) for i, each in enumerate(heads)]
            self._weigh(heads, values, count, decays)
        with loop(low, high) as head:
            _, total, sums = self._kept(head)
            whole = total.load(lanes).folded(Expr.__add__)
            for run in chunks(x.channels, lanes):
                with run.loop() as channel:
                    means = x.averaged((sums + channel).load(run.size), whole.padded(run.size))
                    x.store(means, (item, head, query), channel)

    def _score(
        self, queries: list[Buffer], keys: Buffer, count: Expr, masks: list[Buffer | None]
    ) -> None:
        x, lanes, step = self.x, self.isa.lanes, self.x.key.strides[2]
        for run in chunks(count, _SIDE_BY_SIDE):
            with run.loop() as top:
                rows = [keys + (top + index) * step for index in range(run.size)]
                for row in rows:
                    (row + _AHEAD * step).prefetch(x.depth)
                sums = [constant(0, FLOAT32, lanes)] * (len(queries) * run.size)
                for part in chunks(x.depth, lanes):
                    with part.summing(sums, ceil_div(x.depth, lanes)) as first:
                        own, others = (
                            [(each + first).load(part.size).padded(lanes, 0) for each in side]
                            for side in (queries, rows)
                        )
                        pairs = ((a, b) for a in own for b in others)
                        sums[:] = [self.isa.fma(s, *p) for s, p in zip(sums, pairs, strict=True)]
                for index, mask in enumerate(masks):
                    scores = _totals(sums[index * run.size :][: run.size]) * x.op.gain
                    terms = (mask + top).load(run.size) if mask else None
                    (self.scores + index * self.stride + top).store(x.finished(scores, terms))

    def _exponentiate(self, index: int, head: Index, count: Expr) -> Expr:
        """Gives what the sums so far must be multiplied by."""
        lanes, scores = self.isa.lanes, self.scores + index * self.stride
        (scores + count).store(constant(-math.inf, FLOAT32, lanes))
        kept, total, _ = self._kept(head)
        peaks, added = [old := kept.load(lanes)], [constant(0, FLOAT32, lanes)]
        with loop(0, count, lanes, peaks) as first:
            peaks[0] = greater(peaks[0], (scores + first).load(lanes))
        kept.store(peak := peaks[0].folded(greater).padded(lanes))
        with loop(0, count, lanes, added) as first:
            (scores + first).store(
                powers := power((scores + first).load(lanes), peak, self.isa.exp2)
            )
            added[0] += powers
        total.store(self.isa.fma(added[0], total.load(lanes), decay := power(old, peak)))
        return decay

    def _weigh(self, heads: list[Index], values: Buffer, count: Expr, decays: list[Expr]) -> None:
        lanes, step = self.isa.lanes, self.x.value.strides[2]
        for run in chunks(self.x.channels, _SIDE_BY_SIDE * lanes):
            starts = range(0, run.size, lanes)
            with run.loop() as first:
                sums = [constant(0, FLOAT32, lanes)] * (len(heads) * len(starts))
                with loop(0, count, carrying=sums) as key:
                    row = values + as_index(key) * step + first
                    (row + _AHEAD * step).prefetch(run.size)
                    loaded = [
                        (row + i).load(min(lanes, run.size - i)).padded(lanes) for i in starts
                    ]
                    powers = (self.scores + i * self.stride + key for i in range(len(heads)))
                    pairs = (
                        (p, v) for p in (x.load(1).padded(lanes) for x in powers) for v in loaded
                    )
                    sums[:] = [self.isa.fma(s, *p) for s, p in zip(sums, pairs, strict=True)]
                places = (
                    (self._kept(head)[2] + first + start, decay)
                    for head, decay in zip(heads, decays, strict=True)
                    for start in starts
                )
                for added, (place, decay) in zip(sums, places, strict=True):
                    place.store(self.isa.fma(added, place.load(lanes), decay))


def _totals(vectors: list[Expr]) -> Expr:
    """The sum of each, in a lane. There are a power of two."""
    count, joined = len(vectors), concatenate(vectors)
    while (size := len(joined) // count) > 1:
        low = [first + i for first in range(0, len(joined), size) for i in range(size // 2)]
        joined = joined[low] + joined[[lane + size // 2 for lane in low]]
    return joined
