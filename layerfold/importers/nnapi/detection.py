import math

import numpy as np

from layerfold.dialect import Decay, DetectionPostProcess, SoftSuppression, TopK, Value, require
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.nnapi.boxes import checked, corners, listed_boxes, moved, shaped
from layerfold.importers.nnapi.node import Node, Results, converts
from layerfold.importers.values import by_channel, cast, counting, parts, reshaped
from layerfold.support.dimensions import greatest, least


@converts("DETECTION_POSTPROCESSING", "T3 f4 b i3 f2 b > T2 I2", "F")
def detection(node: Node) -> Results:
    """The first column of the scores is the background, and a score must exceed the threshold."""
    network, dtype = node.network, node.element.dtype
    scores, boxes, anchors = (cast(x, FLOAT32) for x in node.inputs(0, 3))
    require(scores.rank == boxes.rank == 3 and scores.shape[0], "it needs batches of boxes")
    *scales, regular, most, per_box, per_class, lowest, overlap, labels_background = (
        node.scalar(place, "parameters") for place in range(3, 14)
    )
    lowest = max(
        np.nextafter(np.float32(lowest), np.float32(np.inf)), lowest + np.finfo(FLOAT32).tiny
    )
    limits = {"detections_per_class": per_class} if regular else {"classes_per_detection": per_box}
    fields = anchors, scores.shape[2] - 1, most, lowest, overlap, scales, regular
    images = zip(*(parts(x, scores.shape[0]) for x in (boxes, scores)), strict=True)
    found = [
        network.build(DetectionPostProcess, *each, *fields, **limits).results for each in images
    ]
    boxes, classes, best, counts = (network.concat(each) for each in zip(*found, strict=True))
    counts = counts * (1 if regular else per_box)
    if labels_background:
        places = counts.like(np.arange(classes.shape[1]))
        is_used = network.comparison(places, by_channel(counts, 2, 0), "less")
        classes = classes + cast(is_used, FLOAT32)
    return cast(best, dtype), cast(boxes, dtype), cast(classes, INT32), cast(counts, INT32)


@converts("AXIS_ALIGNED_BBOX_TRANSFORM", "R T I R > R", "FQ")
def bbox_transform(node: Node) -> Results:
    """Each box is moved once for each class."""
    boxes, deltas, images = checked(listed_boxes(node.real(0))), node.real(1), node.real(3)
    require(deltas.rank == images.rank == 2, "its deltas and its images' sizes must be matrices")
    count, classes = boxes.shape[0], deltas.shape[1] // 4
    deltas = reshaped(shaped(deltas, (count, classes * 4), "deltas"), (count, classes, 4))
    indices = reshaped(shaped(node.input(2), (count,), "batch indices"), (count, 1))
    images = shaped(images, (images.shape[0], 2), "images' sizes")
    own = node.network.gather(images, indices, bounds="strict")
    y = moved(reshaped(boxes, (count, 1, 4)), deltas, own)
    return node.stored(reshaped(y, (count, classes * 4)))


@converts("BOX_WITH_NMS_LIMIT", "T R I f i2 f3 > T R I2", "FQ")
def box_with_nms_limit(node: Node) -> Results:
    """The first class is the background."""
    network, scores, images = node.network, node.real(0), node.input(2)
    require(scores.rank == 2, f"its scores must be a matrix, not {scores.type}")
    count, classes = scores.shape
    require_at_least(classes, 2, "it needs a class besides the background")
    lowest, limit, kernel, *fields = (node.scalar(place, "parameters") for place in range(3, 9))
    require(kernel in range(3), "its kernel must be 0 (hard), 1 (linear) or 2 (Gaussian)")
    boxes = reshaped(shaped(node.real(1), (count, classes * 4), "boxes"), (count, classes, 4))
    is_object = network.comparison(counting(network, classes, FLOAT32), scores.like(0), "greater")
    scores = _only(scores, is_object, network.comparison(scores, scores.like(lowest), "greater"))
    picks, scores = network.build(
        SoftSuppression, checked(boxes), scores, images, list(Decay)[kernel], limit, *fields
    ).results
    used = _used(node, picks, count * classes)
    picks = _picked(picks, used)
    rows, boxes = picks / classes, _picked(reshaped(boxes, (count * classes, 4)), picks)
    return node.stored(_picked(scores, used), boxes, picks - rows * classes, _picked(images, rows))


@converts("GENERATE_PROPOSALS", "T2 N R f2 i2 f2 b > T R I", "FQ")
def generate_proposals(node: Node) -> Results:
    """Move each pixel's anchors, and suppress among the best of those that are large enough."""
    network, scores = node.network, node.as_nhwc(10, node.real(0))
    *strides, before, after, overlap, smallest = (
        node.scalar(i, "parameters") for i in range(4, 10)
    )
    (batch, *extents, depth), count = scores.shape, math.prod(scores.shape[1:])
    deltas = shaped(node.as_nhwc(10, node.real(1)), (batch, *extents, depth * 4), "deltas")
    images = reshaped(shaped(node.real(3), (batch, 2), "images' sizes"), (batch, 1, 2))
    shifts = (
        by_channel(counting(network, size, FLOAT32) * stride, 4, axis) * ([axis, 1 - axis] * 2)
        for axis, (size, stride) in enumerate(zip(extents, strides, strict=True))
    )
    anchors = sum(shifts, checked(shaped(node.real(2), (depth, 4), "anchors")))
    boxes = moved(reshaped(anchors, (count, 4)), reshaped(deltas, (batch, count, 4)), images)
    scores = reshaped(scores, (batch, count))
    if before > 0:
        scores, best = network.build(TopK, scores, count := least(count, before)).results
        boxes = network.gather(boxes, best, 1, 1, "lenient")

    start, end = corners(boxes)
    size = end - start
    is_large = network.comparison(size, size.like(smallest), "greater")
    is_inside = network.comparison(start + size * 0.5, network.reverse_v2(images, [2]), "less")
    scores = _only(scores, *(network.reduce(x, [2], False, "min") for x in (is_large, is_inside)))
    # An overlap that equals the threshold suppresses, so one of 0 leaves a single box.
    limit = least(least(count, after) if after >= 0 else count, count if overlap > 0 else 1)
    overlap = float(np.clip(np.nextafter(np.float32(overlap), np.float32(0)), 0, 1))
    kept = [
        network.non_max_suppression(reshaped(own, (count, 4)), rated, limit, overlap)
        for own, rated in zip(parts(boxes, batch), parts(scores, batch), strict=True)
    ]
    picks = reshaped(network.concat(kept), (batch * limit,))
    used = _used(node, picks, count)
    indices = cast(used, INT32) / greatest(limit, 1)
    picks = indices * count + _picked(picks, used)
    scores, boxes = reshaped(scores, (batch * count,)), reshaped(boxes, (batch * count, 4))
    return node.stored(_picked(scores, picks), _picked(boxes, picks), indices)


def _only(scores: Value, first: Value, second: Value) -> Value:
    """NaN, which suppression never takes, but where both conditions hold."""
    network = scores.network
    holds = network.logical_binary(first, second, "and")
    return network.select(holds, scores, scores.like(math.nan))


def _used(node: Node, picks: Value, unused: int) -> Value:
    """The places that hold a box. Their number is a size from data."""
    return node.evaluator.sizes.true_places(
        node.network.comparison(picks, picks.like(unused), "less")
    )


def _picked(x: Value, places: Value) -> Value:
    return x.network.gather(x, places, bounds="lenient")
