from itertools import groupby

import numpy as np

from layerfold.dialect import DetectionPostProcess, NonMaxSuppression, SoftSuppression
from layerfold.numerics.quantization import to_real
from layerfold.reference.interpreter import compute
from layerfold.reference.ranking import falling
from layerfold.support.signature import Array


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. A box with no area overlaps nothing."""
    areas = np.prod(box[2:] - box[:2]), np.prod(others[:, 2:] - others[:, :2], axis=1)
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.prod(np.maximum(sides, 0), axis=1)
    return np.where((areas[0] > 0) & (areas[1] > 0), shared / (areas[0] + areas[1] - shared), 0)


def _kept(
    op: NonMaxSuppression | DetectionPostProcess, boxes: Array, scores: Array, limit: int
) -> list[int]:
    kept: list[int] = []
    order = falling(scores)
    for index in order[scores[order] >= op.score_threshold].tolist():
        if len(kept) == limit:
            break
        if not (_overlaps(boxes[index], boxes[kept]) > op.iou_threshold).any():
            kept.append(index)
    return kept


@compute.register
def non_max_suppression(op: NonMaxSuppression, boxes: Array, scores: Array) -> Array:
    rows = (_kept(op, boxes, row, op.limit) for row in scores)
    return np.array([row + [len(boxes)] * (op.limit - len(row)) for row in rows])


def _decay(op: SoftSuppression, overlaps: Array) -> Array:
    if op.decay == "gaussian":
        return np.asarray(np.exp(-overlaps * overlaps / op.sigma))
    return np.where(overlaps < op.iou_threshold, 1, (1 - overlaps) * (op.decay == "linear"))


@compute.register
def soft_suppression(
    op: SoftSuppression, boxes: Array, scores: Array, images: Array
) -> tuple[Array, ...]:
    listed: list[tuple[int, float]] = []
    for _, group in groupby(range(len(images)), images.__getitem__):
        rows, taken = list(group), list[tuple[int, int, float]]()
        left = scores[rows].T.copy()  # NaN marks those that are out.
        while len(taken) != op.limit and not np.isnan(left).all():
            kind, row = np.argwhere(left == np.nanmax(left))[0]
            taken.append((kind, rows[row] * len(left) + kind, left[kind, row]))
            left[kind] *= _decay(op, _overlaps(boxes[rows[row], kind], boxes[rows, kind]))
            left[kind, row] = left[kind, left[kind] < op.score_threshold] = np.nan
        listed += (each[1:] for each in sorted(taken, key=lambda each: each[0]))
    return tuple(np.transpose(listed + [(scores.size, 0)] * (scores.size - len(listed))))


@compute.register
def detection_post_process(op: DetectionPostProcess, *operands: Array) -> tuple[Array, ...]:
    boxes, scores, anchors = map(to_real, operands, (value.type for value in op.operands))
    offsets, scores = boxes[0, :, :4] / np.array(op.scales, np.float32), scores[0, :, -op.classes :]
    centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves])

    if op.regular:
        per_class = (_kept(op, corners, column, op.detections_per_class) for column in scores.T)
        found = [(box, kind) for kind, kept in enumerate(per_class) for box in kept]
        found = sorted(found, key=lambda pair: -scores[pair])[: op.max_detections]
        rows, count = dict(enumerate(found)), len(found)
    else:
        kept, each = _kept(op, corners, scores.max(1), op.max_detections), op.classes_per_detection
        rows, count = {}, len(kept)
        for place, box in enumerate(kept):
            rows |= enumerate(((box, kind) for kind in falling(scores[box])[:each]), place * each)

    table = np.zeros((1, op.results[1].type.size, 6))
    for row, (box, kind) in rows.items():
        table[0, row] = *corners[box], kind, scores[box, kind]
    return table[..., :4], table[..., 4], table[..., 5], np.array([count])
