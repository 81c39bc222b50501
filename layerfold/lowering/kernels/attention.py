"""What the kernels for attention and for rotary embeddings have in common on every target."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from layerfold.dialect import Attention, Op, RotaryEmbedding, Value
from layerfold.dialect.axes import composed, inverse
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, concatenate, where
from layerfold.lowering.emit.functions import quick_exp2
from layerfold.lowering.emit.nests import offset_of, strides_of
from layerfold.lowering.kernels.matrices import matrix_start
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.support.dimensions import is_open

LOWEST = float(np.finfo(np.float32).min)
"""The peak of no scores. Any that a mask can give is at least this, or else it is `-inf`."""
# No window reaches further, and sums with it fit 32 bits.
_FAR = 1 << 29


def is_plain_attention(op: Op) -> bool:
    if not isinstance(op, Attention) or op.result.type.dtype != FLOAT32:
        return False
    return not is_open([shape[1::2] for shape in op.shapes])


def is_plain_rotation(op: Op) -> bool:
    return isinstance(op, RotaryEmbedding) and op.result.type.dtype == FLOAT32


@dataclass(frozen=True)
class Strided:
    """A tensor of `[batch, head, position, channel]`, whose channels are neighbours."""

    buffer: Buffer
    strides: Sequence[int]

    def at(self, item: Index, head: Index, position: Index) -> Buffer:
        return self.buffer + offset_of((item, head, position), tuple(self.strides[:3]))


class Operands:
    """Where a kernel finds the operands of an attention, and what it does with a score."""

    def __init__(self, op: Attention, post_ops: PostOps) -> None:
        def strided(x: Value, perm: Sequence[int] = range(4)) -> Strided:
            pixels = post_ops.memory(x)
            return Strided(pixels.buffer, composed(pixels.strides(x.shape), tuple(perm)))

        self.op, self._post_ops = op, post_ops
        (self.batch, self.heads, self.queries, self.depth), _, values = op.shapes
        _, groups, self.keys, self.channels = values
        self.group = self.heads // groups
        self.query, self.key, self.value = (strided(*side) for side in op.sides.values())
        self.mask = strided(op.mask) if op.mask else None

    def position(self, item: Index, query: Index) -> Expr:
        """Among the keys."""
        if not (offset := self.op.offset):
            return as_index(query) + (self.keys - self.queries)
        first = self._post_ops.memory(offset).buffer[item if offset.type.size != 1 else 0]
        return first.maximum(-2 * _FAR).minimum(2 * _FAR).to(INDEX) + query

    @property
    def reach(self) -> list[int | None]:
        return [size if size is None else min(size, _FAR) for size in self.op.reach]

    def seen(self, first: Expr, last: Expr) -> tuple[Expr, Expr]:
        """The start and the end of the keys that the queries at these positions can see."""
        (before, after), keys = self.reach, as_index(self.keys)
        start = as_index(0) if before is None else (first - before).maximum(0).minimum(keys)
        return start, keys if after is None else (last + (after + 1)).maximum(start).minimum(keys)

    def finished(self, scores: Expr, mask: Expr | None) -> Expr:
        """Scaled products, with the softcap and the mask."""
        if cap := self.op.softcap:
            scores = (scores * (1 / cap)).apply("math.tanh") * cap
        return scores if mask is None else where(mask > -math.inf, scores + mask, mask)

    def store(self, means: Expr, row: Sequence[Index], channel: Index) -> None:
        """Some channels of the result for the `row` of an item, a head and a query."""
        shape, order = self.op.result.shape, inverse(self.op.result_perm)
        pixel = offset_of(row, composed((*strides_of(shape[:3]), 0), order)[:3])
        self._post_ops.store(means, pixel, channel)

    def averaged(self, sums: Expr, totals: Expr) -> Expr:
        means = sums * (1 / totals)
        if self.op.zeroed == "none":
            return means
        return where(totals > 0 if self.op.zeroed == "nan" else ~totals.equals(0), means, 0)


def power(score: Expr, peak: Expr, exp2: Callable[[Expr], Expr] = quick_exp2) -> Expr:
    """e to the difference. To scale a score first could make a finite mask infinite."""
    return exp2((score - peak) * math.log2(math.e))


def greater(kept: Expr, x: Expr) -> Expr:
    """A NaN that this passes over reaches the sum anyway."""
    return where(x > kept, x, kept)


def rotate(op: RotaryEmbedding, post_ops: PostOps, pixel: Index, first: Index, count: int) -> None:
    """Store so many pairs of a pixel, from the `first` on."""
    source, half = _pixel(op.input, op, post_ops, pixel), op.turned // 2

    def pairs(start: Buffer) -> tuple[Expr, Expr]:
        if op.interleaved:
            both = (start + 2 * first).load(2 * count)
            return both[::2], both[1::2]
        return (start + first).load(count), (start + first + half).load(count)

    def table(x: Value) -> tuple[Expr, ...]:
        start = _pixel(x, op, post_ops, pixel)
        return ((start + first).load(count),) * 2 if x.shape[-1] == half else pairs(start)

    (a, b), cos, sin = pairs(source), table(op.cos), table(op.sin)
    turned = a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]
    if op.interleaved:
        order = [lane for pair in range(count) for lane in (pair, pair + count)]
        post_ops.store(concatenate(turned)[order], pixel, 2 * first)
    else:
        post_ops.store(turned[0], pixel, first)
        post_ops.store(turned[1], pixel, first + half)


def pass_on(op: RotaryEmbedding, post_ops: PostOps, pixel: Index, first: Index, count: int) -> None:
    """Store so many of the channels that are not turned."""
    channel = first + op.turned
    post_ops.store((_pixel(op.input, op, post_ops, pixel) + channel).load(count), pixel, channel)


def _pixel(x: Value, op: RotaryEmbedding, post_ops: PostOps, pixel: Index) -> Buffer:
    memory, shape = post_ops.memory(x), op.result.shape[:-1]
    strides = (*[0] * (op.result.rank - x.rank), *memory.strides(x.shape))
    return memory.buffer + matrix_start(pixel, shape, strides)
