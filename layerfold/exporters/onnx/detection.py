import math

import numpy as np

from layerfold.dialect import NonMaxSuppression
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write


@write.register
def non_max_suppression(op: NonMaxSuppression, graph: Graph, boxes: Edge, scores: Edge) -> Edge:
    """ONNX lists the boxes that it keeps class by class, and they are dealt out into rows."""
    classes, count = op.scores.shape
    # It would turn a box that is inside out, and would not take a score that equals its threshold.
    low, high = (boxes.apply("Slice", [first], [first + 2], [1]) for first in (0, 2))
    boxes = graph.joined([low, high.apply("Max", low)], 1)
    finite = scores.apply("Max", np.finfo(FLOAT32).min)
    scores = (scores >= op.score_threshold).where(finite, -math.inf)
    kept = graph.node(
        "NonMaxSuppression",
        *(x.apply("Unsqueeze", [0]) for x in (boxes, scores)),
        [op.limit],
        np.array([op.iou_threshold], FLOAT32),
        np.array([-math.inf], FLOAT32),
        dtype=INT64,
    )
    kinds, picks = (kept.apply("Gather", np.int64(column), axis=1) for column in (1, 2))
    is_own = graph.counting(classes).apply("Unsqueeze", [1]).equals(kinds)
    counts = is_own.cast(INT64).apply("ReduceSum", [1])
    firsts, ranks = counts.apply("CumSum", np.int64(0), exclusive=1), graph.counting(op.limit)
    listed = graph.joined([picks, graph.sizes([count])], 0)
    return listed.apply("Gather", (ranks < counts).where(firsts + ranks, -1)).cast(INT32)
