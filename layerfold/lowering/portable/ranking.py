"""Ranking is done on integers, so that NaN, ties and subnormals fare alike on every CPU."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from layerfold.dialect import ArgMinMax, TopK
from layerfold.dialect.types import FLOAT32, INT32, INT64, UINT8
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, constant, where
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import elementwise, fold_axes, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.support.dimensions import is_open
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.signature import DType

_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000


def key(x: Expr, reverse: bool = False) -> Expr:
    """An integer that is greater where `x` is, or where it is less. NaN gets the greatest."""
    if x.dtype != FLOAT32:
        x = x if x.dtype == INT64 else x.to(INT32)
        return ~x if reverse else x
    bits = x.view(INT32)
    size = bits & _MAGNITUDE
    return where(
        size <= _INFINITY, where(bits >= 0 if reverse else bits < 0, -size, size), _MAGNITUDE
    )


@lower_op.register
def arg_min_max(op: ArgMinMax, x: Tensor) -> Tensor:
    """The maximum of numbers that have a key in their high bits, and an index in their low ones."""
    axis, reverse = op.input.type.normalize(op.axis), op.function == "min"
    if x.dtype == INT64:  # That leaves no room, so look for the first that equals the best.
        best = fold_axes(lambda a, b: a.maximum(key(b, reverse)), x, [axis], INT64, -(2**63))
        x = elementwise(lambda a, b: key(a, reverse).equals(b), x, best, dtype=UINT8)
        reverse = False
    bits = (MOST_ELEMENTS if is_open(x.shape[axis]) else x.shape[axis]).bit_length()
    dtype, mask = INT32 if 8 * x.dtype.itemsize + bits < 31 else INT64, 2**bits - 1

    def step(best: Expr, element: Expr) -> Expr:
        index = position(len(x.shape) - 1).to(dtype)
        return best.maximum(key(element, reverse).to(dtype) << bits | mask - index)

    best = fold_axes(step, x, [axis], dtype, np.iinfo(dtype).min).reshape(op.result.shape)
    result = op.result.type.dtype
    return elementwise(lambda packed: (~packed & mask).to(result), best, dtype=result)


class Tournament:
    """A tree whose nodes hold the winner of the two below: the greater key, or the first.

    Setting it up takes linear time, and finding each next winner logarithmic.
    """

    def __init__(self, dispatch: Dispatch, count: int, dtype: DType) -> None:
        # A spare leaf keeps the root where it is, even if nobody takes part.
        self._count, self._leaves = count, count + 1
        levels: Index = 64 - as_index(2 * count + 1).to(INT64).apply("math.ctlz").to(INDEX)
        self._levels = levels if is_open(count) else (2 * count + 1).bit_length()
        self._keys = dispatch.scratch(2 * self._leaves, dtype)
        self._indices = dispatch.scratch(2 * self._leaves, INT32)

    def enter(self, entrant: Callable[[Index], tuple[Expr, Expr | None]]) -> None:
        """`entrant` gives the key for an index and, unless all do, whether it takes part."""
        with loop(0, self._count) as index:
            rank, takes_part = entrant(index)
            own = as_index(index).to(INT32)
            if takes_part is not None:
                rank = where(takes_part, rank, np.iinfo(rank.dtype).min)
                own = where(takes_part, own, self._count)
            self._keys[self._leaves + index], self._indices[self._leaves + index] = rank, own
        with loop(self._count, self._leaves) as index:
            self._vacate(self._leaves + index)
        with loop(1, self._leaves) as played:
            self._play(self._leaves - played)

    @property
    def winner(self) -> Expr:
        """Its index, or `count` if nobody is left."""
        return self._indices[1]

    def retire(self, index: Expr) -> None:
        leaf = index.to(INDEX) + self._leaves
        self._vacate(leaf)
        with loop(1, self._levels) as level:
            self._play(leaf >> level)

    def _vacate(self, leaf: Index) -> None:
        self._keys[leaf] = constant(np.iinfo(self._keys.dtype).min, self._keys.dtype)
        self._indices[leaf] = constant(self._count, INT32)

    def _play(self, node: Index) -> None:
        keys, indices = (
            [each[node * 2], each[node * 2 + 1]] for each in (self._keys, self._indices)
        )
        second_wins = (keys[1] > keys[0]) | (keys[1].equals(keys[0]) & (indices[1] < indices[0]))
        self._keys[node] = keys[0].maximum(keys[1])
        self._indices[node] = where(second_wins, indices[1], indices[0])


@lower_op.register
def top_k(op: TopK, x: Tensor) -> Sequence[Tensor]:
    count, shape, dispatch = x.shape[-1], op.results[0].shape, Dispatch(op.mnemonic)
    with dispatch.body([x]) as (source,):
        values, indices = dispatch.result(shape, x.dtype), dispatch.result(shape, INT32)
        tournament = Tournament(dispatch, count, INT64 if x.dtype == INT64 else INT32)
        with loop(0, math.prod(x.shape[:-1])) as row:
            tournament.enter(lambda index: (key(source[row * count + index]), None))
            with loop(0, op.k) as place:
                winner = tournament.winner
                values[row * op.k + place] = source[row * count + winner.to(INDEX)]
                indices[row * op.k + place] = winner
                tournament.retire(winner)
    return dispatch.call()[:2]
