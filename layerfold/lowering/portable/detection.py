import math
from collections.abc import Callable, Sequence

from layerfold.dialect import NonMaxSuppression, SoftSuppression
from layerfold.dialect.types import BOOL, FLOAT32, INT32
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index, constant, where
from layerfold.lowering.emit.loops import loop, when
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.ranking import Tournament, key
from layerfold.lowering.portable.registry import lower_op


def overlap_of(boxes: Buffer, first: Expr, second: Expr) -> Expr:
    """Intersection over union. A box with no area overlaps nothing."""
    a, b = ([boxes[index.to(INDEX) * 4 + side] for side in range(4)] for index in (first, second))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    height, width = ((a[i + 2].minimum(b[i + 2]) - a[i].maximum(b[i])).maximum(0) for i in (0, 1))
    shared = height * width
    return where((areas[0] > 0) & (areas[1] > 0), shared / (areas[0] + areas[1] - shared), 0)


@lower_op.register
def non_max_suppression(op: NonMaxSuppression, boxes: Tensor, scores: Tensor) -> Tensor:
    (rows, count), dispatch = scores.shape, Dispatch(op.mnemonic)
    with dispatch.body([boxes, scores]) as (corners, source):
        result = dispatch.result(op.result.shape, INT32)
        tournament, filled = Tournament(dispatch, count, INT32), dispatch.scratch(1, INT32)
        with loop(0, rows) as row:
            kept = result + row * op.limit

            def entrant(index: Index) -> tuple[Expr, Expr]:
                score = source[row * count + index]
                return key(score), score >= op.score_threshold

            tournament.enter(entrant)
            filled[0] = constant(0, INT32)
            with loop(0, op.limit) as place:
                kept[place] = constant(count, INT32)
            with loop(0, count), when((filled[0] < op.limit) & (tournament.winner < count)):
                winner, end = tournament.winner, filled[0].to(INDEX)
                tournament.retire(winner)
                suppressed = [constant(0, BOOL)]
                with loop(0, end, carrying=suppressed) as place:
                    suppressed[0] |= overlap_of(corners, winner, kept[place]) > op.iou_threshold
                with when(~suppressed[0]):
                    kept[end], filled[0] = winner, filled[0] + 1
    return dispatch.call()[0]


def decay_of(op: SoftSuppression, overlap: Expr) -> Expr:
    if op.decay == "gaussian":
        return (-overlap * overlap / op.sigma).apply("math.exp")
    beyond = 1 - overlap if op.decay == "linear" else 0
    return where(overlap < op.iou_threshold, overlap.like(1), beyond)


class _Candidates:
    """The scores of soft suppression, and each class's best place among the `rows` of an image."""

    def __init__(self, op: SoftSuppression, dispatch: Dispatch, boxes: Buffer) -> None:
        self.op, self.boxes = op, boxes
        self.classes, self.total = op.scores.shape[1], op.scores.type.size
        # The scores that are left. NaN marks the others, and the spare place that means none.
        self.left = dispatch.scratch(self.total + 1, FLOAT32)
        self.leaders = dispatch.scratch(self.classes, INT32)
        self.left[self.total] = constant(math.nan, FLOAT32)

    def _better(self, best: Expr, other: Expr) -> Expr:
        old, new = (self.left[place.to(INDEX)] for place in (best, other))
        return where(new.equals(new) & ~(new <= old), other, best)

    def update(self, rows: tuple[Index, Index], kind: Index, score: Callable[[Expr], Expr]) -> None:
        """Give each place of this class a new `score`."""
        best = [constant(self.total, INT32)]
        with loop(*rows, carrying=best) as row:
            place = as_index(row * self.classes + kind)
            self.left[place] = score(place)
            best[0] = self._better(best[0], place.to(INT32))
        self.leaders[kind] = best[0]

    def winner(self) -> Expr:
        best = [constant(self.total, INT32)]
        with loop(0, self.classes, carrying=best) as kind:
            best[0] = self._better(best[0], self.leaders[kind])
        return best[0]

    def take(self, rows: tuple[Index, Index], winner: Expr) -> None:
        def decayed(place: Expr) -> Expr:
            score = self.left[place] * decay_of(self.op, overlap_of(self.boxes, winner, place))
            return where(place.equals(winner) | (score < self.op.score_threshold), nan, score)

        nan = constant(math.nan, FLOAT32)
        self.update(rows, winner % self.classes, decayed)


@lower_op.register
def soft_suppression(op: SoftSuppression, *operands: Tensor) -> Sequence[Tensor]:
    """What is taken from an image is noted, and then listed class by class."""
    (count, classes), total, dispatch = op.scores.shape, op.scores.type.size, Dispatch(op.mnemonic)
    with dispatch.body(operands) as (boxes, scores, images):
        places, values = (dispatch.result((total,), dtype) for dtype in (INT32, FLOAT32))
        taken, noted = (dispatch.scratch(total, dtype) for dtype in (INT32, FLOAT32))
        start, picks, listed = (dispatch.scratch(1, INT32) for _ in range(3))
        candidates, zero = _Candidates(op, dispatch, boxes), constant(0, INT32)
        start[0], listed[0] = zero, zero
        with loop(0, count) as row:
            stop = as_index(row + 1)
            with when(stop.equals(count) | ~images[row].equals(images[stop.minimum(count - 1)])):
                rows = start[0].to(INDEX), stop
                start[0], picks[0] = stop.to(INT32), zero
                with loop(0, classes) as kind:
                    candidates.update(rows, kind, scores.__getitem__)
                most = (stop - rows[0]) * classes
                with (
                    loop(0, most if op.limit < 0 else most.minimum(op.limit)) as turn,
                    when(picks[0].to(INDEX).equals(turn)),
                    when((winner := candidates.winner()) < total),
                ):
                    taken[turn], noted[turn] = winner, candidates.left[winner.to(INDEX)]
                    picks[0] += 1
                    candidates.take(rows, winner.to(INDEX))
                with (
                    loop(0, classes) as kind,
                    loop(0, picks[0].to(INDEX)) as turn,
                    when((taken[turn].to(INDEX) % classes).equals(kind)),
                ):
                    end = listed[0].to(INDEX)
                    places[end], values[end] = taken[turn], noted[turn]
                    listed[0] += 1
        with loop(listed[0].to(INDEX), total) as place:
            places[place], values[place] = constant(total, INT32), constant(0, FLOAT32)
    return dispatch.call()[:2]
