"""A detector's post-processing, as arithmetic, suppression, ranking and gathers."""

import numpy as np

from layerfold.dialect import DetectionPostProcess, TopK, Value, rule
from layerfold.dialect.types import FLOAT32
from layerfold.passes.decompose.forms import to_real


@rule
def detection_as_suppression(op: DetectionPostProcess) -> list[Value]:
    """Decode the boxes, pick a box and a class for each row, and gather them."""
    network, count = op.network, op.anchors.shape[0]
    corners = _decoded(op)
    scores = network.reshape(op.scores, op.scores.shape[1:])
    scores = network.slice(scores, (0, scores.shape[1] - op.classes), (count, op.classes))
    picks, classes, chosen, detections = (_regular if op.regular else _fast)(op, corners, scores)

    def as_output(x: Value, result: Value) -> Value:
        return network.reshape(network.cast(x, dtype=FLOAT32), result.shape)

    used = network.comparison(picks, picks.like(count), "less")
    columns = [network.select(used, x, x.like(0)) for x in (classes, chosen)]
    total = network.reduce(
        network.cast(network.comparison(detections, picks.like(count), "less"), dtype=FLOAT32), [0]
    )
    return list(map(as_output, [_picked(corners, picks), *columns, total], op.results))


def _picked(x: Value, indices: Value, axis: int = 0) -> Value:
    """An unused place has an index past the end, and reads zero."""
    return x.network.gather(x, indices, axis, axis, "lenient")


def _decoded(op: DetectionPostProcess) -> Value:
    network, count = op.network, op.anchors.shape[0]

    def halves(x: Value) -> list[Value]:
        return [to_real(network.slice(x, (0, first), (count, 2))) for first in (0, 2)]

    offset, growth = halves(network.reshape(op.boxes, op.boxes.shape[1:]))
    place, size = halves(op.anchors)
    centre = offset / op.scales[:2] * size + place
    half = network.elementwise_unary(growth / op.scales[2:], "exp") * size * 0.5
    return network.concat([centre - half, centre + half], 1)


def _suppressed(op: DetectionPostProcess, corners: Value, scores: Value, limit: int) -> Value:
    return op.network.non_max_suppression(
        corners, scores, limit, op.iou_threshold, op.score_threshold
    )


def _padded(op: DetectionPostProcess, picks: Value, *columns: Value, size: int) -> list[Value]:
    """With unused places, until the last axis has `size`."""
    network = op.network
    padding = [(0, 0)] * (picks.rank - 1) + [(0, size - picks.shape[-1])]
    return [
        network.pad(picks, padding, op.anchors.shape[0]),
        *(network.pad(x, padding) for x in columns),
    ]


def _fast(op: DetectionPostProcess, corners: Value, scores: Value) -> list[Value]:
    """For each row its box, class and score; and the box of each detection."""
    network, rows, each = op.network, op.max_detections, op.classes_per_detection
    best = network.reduce(scores, [1], False, "max", quantization=scores.type.quantization)
    kept = _suppressed(op, corners, network.reshape(to_real(best), (1, best.type.size)), rows)
    kept = network.reshape(kept, [rows])
    chosen, classes = network.build(
        TopK, to_real(_picked(scores, kept)), min(each, op.classes)
    ).results
    picks = network.broadcast_to(network.reshape(kept, (rows, 1)), classes.shape)
    return [*_padded(op, picks, classes, chosen, size=each), kept]


def _regular(op: DetectionPostProcess, corners: Value, scores: Value) -> list[Value]:
    """As `_fast`."""
    network, limit = op.network, min(op.detections_per_class, op.max_detections)
    by_class = to_real(network.transpose(scores, (1, 0)))
    kept = _suppressed(op, corners, by_class, limit)
    found = network.reshape(_picked(by_class, kept, 1), [kept.type.size])
    kept = network.reshape(kept, found.shape)
    # An unused place ranks below every score, even one of minus infinity.
    finite = network.activation(found, "clamp", min=float(np.finfo(FLOAT32).min))
    used = network.comparison(kept, kept.like(corners.shape[0]), "less")
    ranks = network.select(used, finite, found.like(-np.inf))
    order = network.build(TopK, ranks, min(op.max_detections, kept.type.size)).results[1]
    rows = _picked(kept, order), order / limit, _picked(found, order)
    return [*_padded(op, *rows, size=op.results[1].type.size), rows[0]]


RULES = (detection_as_suppression,)
