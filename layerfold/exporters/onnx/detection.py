import math

import numpy as np

from layerfold.dialect import NonMaxSuppression, SoftSuppression, TensorType
from layerfold.dialect.types import BOOL, FLOAT32, INT32, INT64
from layerfold.exporters.onnx.control import looped
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write


def _corners(boxes: Edge) -> list[Edge]:
    return [boxes.apply("Slice", [first], [first + 2], [1]) for first in (0, 2)]


def _ranks(scores: Edge, is_in: Edge) -> Edge:
    """Only those that are out are minus infinity."""
    return is_in.where(scores.apply("Max", np.finfo(FLOAT32).min), -math.inf)


@write.register
def non_max_suppression(op: NonMaxSuppression, graph: Graph, boxes: Edge, scores: Edge) -> Edge:
    """ONNX lists the boxes that it keeps class by class, and they are dealt out into rows."""
    classes, count = op.scores.shape
    # It would turn a box that is inside out, and would not take a score that equals its threshold.
    low, high = _corners(boxes)
    boxes = graph.joined([low, high.apply("Max", low)], 1)
    scores = _ranks(scores, scores >= op.score_threshold)
    kept = graph.node(
        "NonMaxSuppression",
        *(x.apply("Unsqueeze", [0]) for x in (boxes, scores)),
        [op.limit],
        np.array([op.iou_threshold], FLOAT32),
        np.array([-math.inf], FLOAT32),
        dtype=INT64,
    )
    # A last row, of no class, serves the unused places.
    kept = graph.joined([kept, graph.sizes([0, -1, count]).apply("Unsqueeze", [0])], 0)
    kinds, picks = (kept.apply("Gather", np.int64(column), axis=1) for column in (1, 2))
    is_own = graph.counting(classes).apply("Unsqueeze", [1]).equals(kinds)
    counts = is_own.cast(INT64).apply("ReduceSum", [1])
    firsts, ranks = counts.apply("CumSum", np.int64(0), exclusive=1), graph.counting(op.limit)
    return picks.apply("Gather", (ranks < counts).where(firsts + ranks, -1)).cast(INT32)


def _overlaps(boxes: Edge, best: Edge) -> Edge:
    """Each one's intersection over union with the box at the index `best`."""
    low, high = _corners(boxes)
    sides = high.apply("Min", high.apply("Gather", best)) - low.apply(
        "Max", low.apply("Gather", best)
    )
    areas, shared = (
        x.apply("ReduceProd", [1], keepdims=0) for x in (high - low, sides.apply("Relu"))
    )
    own = areas.apply("Gather", best)
    return ((own > 0) & (areas > 0)).where(shared / (own + areas - shared), 0)


def _decay(op: SoftSuppression, overlaps: Edge) -> Edge:
    if op.decay == "gaussian":
        return ((0 - overlaps) * overlaps / op.sigma).apply("Exp")
    return (overlaps < op.iou_threshold).where(1, (1 - overlaps) * int(op.decay == "linear"))


@write.register
def soft_suppression(
    op: SoftSuppression, graph: Graph, boxes: Edge, scores: Edge, images: Edge
) -> list[Edge]:
    """Each turn takes the best score of any image. With classes first, ties fall as they should."""
    (rows, classes), size = op.scores.shape, op.scores.type.size

    def spread(x: Edge) -> Edge:
        return x.apply("Expand", (classes, rows)).reshaped((size,))

    earlier = graph.joined([images.like([0]), images], 0).apply("Slice", [0], [-1])
    runs = spread(images.equals(earlier).apply("Not").cast(INT64).apply("CumSum", np.int64(0)))
    kinds, numbers = spread(graph.counting(classes).apply("Unsqueeze", [1])), graph.counting(size)
    boxes, scores = (
        boxes.transposed((1, 0, 2)).reshaped((size, 4)),
        spread(scores.transposed((1, 0))),
    )

    def any_left(scores: Edge, is_left: Edge, *others: Edge) -> Edge:
        return graph.joined([is_left, is_left.like([False])], 0).apply("ReduceMax")

    def turn(scores: Edge, is_left: Edge, counts: Edge, turns: Edge) -> list[Edge]:
        """`counts` has how many each image has taken, and `turns` when it took each, or 0."""
        best = _ranks(scores, is_left).apply("ArgMax", dtype=INT64, keepdims=0)
        is_beside, is_best = runs.equals(runs.apply("Gather", best)), numbers.equals(best)
        is_left &= is_best.apply("Not")
        decays = is_left & is_beside & kinds.equals(kinds.apply("Gather", best))
        scores = decays.where(scores * _decay(op, _overlaps(boxes, best)), scores)
        counts += is_beside.cast(INT64)
        stays = (decays.apply("Not") | (scores >= op.score_threshold)) & counts.equals(
            op.limit
        ).apply("Not")
        return [scores, is_left & stays, counts, is_best.where(counts, turns)]

    first = scores, scores.equals(scores) & (op.limit != 0), numbers * 0, numbers * 0
    types = (TensorType((size,), dtype) for dtype in (FLOAT32, BOOL, INT64, INT64))
    scores, _, _, turns = looped(any_left, turn, list(zip(first, types, strict=True)))
    is_taken, places = turns > 0, spread(graph.counting(rows)) * classes + kinds
    keys = is_taken.where((runs * classes + kinds) * (size + 1) + turns, 2**62)
    order = graph.nodes("TopK", [keys, [size]], [INT64, INT64], largest=0)[1]
    listed = is_taken.where(places, graph.size(size)).cast(INT32), is_taken.where(scores, 0)
    return [x.apply("Gather", order) for x in listed]
