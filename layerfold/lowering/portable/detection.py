from layerfold.dialect import NonMaxSuppression
from layerfold.dialect.types import BOOL, INT32
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, constant
from layerfold.lowering.emit.loops import loop, when
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.ranking import Tournament, key
from layerfold.lowering.portable.registry import lower_op


def _overlap(boxes: Buffer, first: Expr, second: Expr, threshold: float) -> Expr:
    a, b = ([boxes[index.to(INDEX) * 4 + side] for side in range(4)] for index in (first, second))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    height, width = ((a[i + 2].minimum(b[i + 2]) - a[i].maximum(b[i])).maximum(0) for i in (0, 1))
    shared = height * width
    return (areas[0] > 0) & (areas[1] > 0) & (shared / (areas[0] + areas[1] - shared) > threshold)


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
                    suppressed[0] |= _overlap(corners, winner, kept[place], op.iou_threshold)
                with when(~suppressed[0]):
                    kept[end], filled[0] = winner, filled[0] + 1
    return dispatch.call()[0]
