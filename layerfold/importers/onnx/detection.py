import math

import numpy as np

from layerfold.dialect import Span, Value
from layerfold.dialect.types import INT64
from layerfold.importers.onnx.elementwise import binary
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.sizes import Unknown
from layerfold.importers.values import along, cast, parts, reshaped
from layerfold.support.dimensions import greatest, is_at_least, least
from layerfold.support.limits import MOST_ELEMENTS


def _corners(node: Node) -> Value:
    """ONNX allows either diagonal of a box, or its centre and its size."""
    first, second = parts(node.input(0), 2, 2)
    if node.attribute("center_point_box"):
        first, second = first - second / 2, first + second / 2
    return node.network.concat([binary(first, second, x) for x in ("minimum", "maximum")], 2)


def _limit(node: Node, boxes: int) -> int:
    (limit,) = node.elements(2, "limit") or [0]
    if isinstance(limit, Unknown):
        number = binary(limit.value, limit.value.like(boxes), "minimum")
        return node.evaluator.sizes.defined(binary(number, number.like(0), "maximum"), "limit")
    return boxes if is_at_least(limit, MOST_ELEMENTS) else least(greatest(limit, 0), boxes)


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> Value:
    """A row for each box that is kept: its image, its class and its index."""
    network, corners, scores = node.network, _corners(node), node.input(1)
    images, classes, count = scores.shape
    overlap = node.constant(3, "overlap threshold").item() if node.has(3) else 0.0
    if node.has(4):  # Only a score above it counts, and the layer never takes NaN.
        is_above = network.comparison(scores, reshaped(node.input(4), ()), "greater")
        scores = network.select(is_above, scores, scores.like(math.nan))
    if not (limit := _limit(node, count)) or not scores.type.size:
        return node.literal(np.empty((0, 3)))
    kept = []
    for image in range(images):
        boxes, rated = (
            reshaped(along(x, 0, Span(image, 1)), x.shape[1:]) for x in (corners, scores)
        )
        kept.append(network.non_max_suppression(boxes, rated, limit, overlap))
    picks = cast(reshaped(network.concat(kept), (images * classes * limit,)), INT64)
    places = node.evaluator.sizes.true_places(network.comparison(picks, picks.like(count), "less"))
    rows = places / limit
    own = rows / classes
    return network.stack(
        [own, rows - own * classes, network.gather(picks, places, bounds="lenient")], 1
    )
