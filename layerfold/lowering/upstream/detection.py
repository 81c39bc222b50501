"""Suppression, each turn of which takes the best box and goes over all the others.

A box's rank has the key of its score in its high bits, and its place in its low ones.
"""

import math
from collections.abc import Sequence

from layerfold.dialect import NonMaxSuppression, SoftSuppression
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.detection import decay_of, overlap_of
from layerfold.lowering.portable.generic import element, elementwise, fold_axes, position
from layerfold.lowering.portable.ranking import key
from layerfold.lowering.upstream.nests import elements
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.scans import falling, running_sums
from layerfold.lowering.upstream.structured import put, turns_while

_OUT, _PLACES = -(2**63), 2**31 - 1


def _rank(score: Expr, place: Expr, is_in: Expr) -> Expr:
    return where(is_in, key(score).to(INT64) << 32 | _PLACES - place.to(INT64), _OUT)


def _place(rank: Expr) -> Expr:
    return (~rank & _PLACES).to(INT32)


def _best(ranks: Tensor, *axes: int) -> Tensor:
    return fold_axes(Expr.maximum, ranks, axes, INT64, _OUT)


def _any_is_in(ranks: Tensor) -> Expr:
    return element(_best(ranks, 0, 1), 0, 0) > _OUT


@lower_upstream.register
def non_max_suppression(op: NonMaxSuppression, boxes: Tensor, scores: Tensor) -> Tensor:
    count = scores.shape[1]

    def winner(best: Expr) -> Expr:
        return where(best > _OUT, _place(best), count)

    def remaining(rank: Expr, kept: Expr) -> Expr:
        overlap = overlap_of(elements(boxes), own := position(1).to(INT32), kept.minimum(count - 1))
        return where(~(own.equals(kept) | (overlap > op.iou_threshold)), rank, _OUT)

    ranks = elementwise(
        lambda x: _rank(x, position(1), x >= op.score_threshold), scores, dtype=INT64
    )
    carried = [ranks, Tensor.full(op.result.shape, INT32, count)]
    with turns_while(lambda turn, x: (turn < op.limit) & _any_is_in(x[0]), carried) as turn:
        ranks, result = carried
        kept = elementwise(winner, _best(ranks, 1), dtype=INT32)
        carried[:] = elementwise(remaining, ranks, kept, dtype=INT64), put(result, 1, turn, kept)
    return carried[1]


@lower_upstream.register
def soft_suppression(
    op: SoftSuppression, boxes: Tensor, scores: Tensor, images: Tensor
) -> Sequence[Tensor]:
    """The images do not affect each other, so their turns may come in any order."""
    (rows, classes), total = scores.shape, scores.size

    def is_first(image: Expr) -> Expr:
        return (~image.equals(element(images, (position(1) - 1).maximum(0)))).to(INT32)

    firsts = elementwise(is_first, images.reshape((1, rows, 1)), dtype=INT32)
    groups = running_sums(firsts).reshape((rows, 1))

    def ranks(left: Tensor, picks: Tensor) -> Tensor:
        def rank(score: Expr, picks: Expr) -> Expr:
            is_in = score.equals(score) & ~picks.equals(op.limit)
            return _rank(score, position(1) * rows + position(0), is_in)

        return elementwise(rank, left, picks, dtype=INT64)

    # For each score: what is left, how many its image has had, its turn, and what it was then.
    carried = [
        scores,
        Tensor.full((rows, 1), INT64, 0),
        Tensor.full(scores.shape, INT32, -1),
        scores,
    ]
    with turns_while(lambda _, x: _any_is_in(ranks(*x[:2])), carried) as turn:
        left, picks, times, noted = carried
        best = _place(element(_best(ranks(left, picks), 0, 1), 0, 0))
        row, kind = best % rows, best // rows

        def is_near(group: Expr) -> Expr:
            return group.equals(element(groups, row, 0))

        def is_taken() -> Expr:
            return position(0).to(INT32).equals(row) & position(1).to(INT32).equals(kind)

        def decayed(score: Expr, group: Expr) -> Expr:
            places = row * classes + kind, position(0) * classes + position(1)
            new = score * decay_of(op, overlap_of(elements(boxes), *places))
            new = where(is_taken() | (new < op.score_threshold), new.like(math.nan), new)
            return where(is_near(group) & position(1).to(INT32).equals(kind), new, score)

        carried[:] = (
            elementwise(decayed, left, groups, dtype=FLOAT32),
            elementwise(lambda n, group: n + is_near(group).to(INT64), picks, groups, dtype=INT64),
            elementwise(lambda old: where(is_taken(), turn.to(INT32), old), times, dtype=INT32),
            elementwise(lambda new, old: where(is_taken(), new, old), left, noted, dtype=FLOAT32),
        )
    *_, times, noted = carried

    def earliness(time: Expr, group: Expr) -> Expr:
        list_ = group.to(INT64) * classes + position(1).to(INT64)
        return where(time >= 0, -(list_ << 31 | time.to(INT64)), _OUT)

    order = falling(elementwise(earliness, times, groups, dtype=INT64).reshape((1, total)))

    def listed(value: Expr, place: Expr, otherwise: int) -> Expr:
        return where(elements(times)[place] >= 0, value, otherwise)

    order = order.reshape((total,))
    return (
        elementwise(lambda place: listed(place, place, total), order, dtype=INT32),
        elementwise(lambda place: listed(elements(noted)[place], place, 0), order, dtype=FLOAT32),
    )
