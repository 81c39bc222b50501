import math
from collections.abc import Sequence

import numpy as np

from layerfold.dialect import DetectionPostProcess, Value, require
from layerfold.dialect.types import INT32
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.flatbuffer import custom
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.values import cast, parts, reshaped


@converts(custom("TFLite_Detection_PostProcess"))
def detection_post_process(node: Node) -> Sequence[Value]:
    required = {
        "num_classes": int,
        "max_detections": int,
        "nms_score_threshold": float,
        "nms_iou_threshold": float,
    }
    scales = node.custom_options(**{f"{axis}_scale": float for axis in "yxhw"}).values()
    modes = node.custom_options(
        use_regular_nms=False, max_classes_per_detection=1, detections_per_class=100
    )
    fields = *node.custom_options(**required).values(), list(scales), *modes.values()
    return node.build(DetectionPostProcess, *map(node.number, range(3)), *fields)


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Node) -> Sequence[Value]:
    """The indices that are kept and, in V5, their scores, both followed by zeros; and the count."""
    network, boxes, scores = node.network, node.number(0), node.number(1)
    has_scores, limit = node.operator.name.endswith("V5"), node.size(2, "limit")
    supports(not has_scores or not node.constant(5, "sigma").any(), "with a soft sigma")
    overlap = node.constant(3, "overlap threshold").astype(np.float32)
    require(overlap.size == 1 and 0 <= overlap.item() <= 1, "its threshold must be from 0 to 1")
    require(boxes.shape[1:] == (4,) and scores.rank == 1, "it needs boxes [N, 4] and scores [N]")
    # Either diagonal gives a box. Only a score above the threshold counts, and NaN never does.
    one, other = parts(boxes, 2, 1)
    corners = network.concat(
        [network.elementwise_binary(one, other, x) for x in ("minimum", "maximum")], 1
    )
    is_above = network.comparison(scores, reshaped(node.number(4), ()), "greater")
    rated = reshaped(network.select(is_above, scores, scores.like(math.nan)), (1, *scores.shape))
    # An overlap that just reaches the threshold suppresses too, so at 0 one box is left.
    below = np.nextafter(overlap, np.float32(0)).item()
    picks = reshaped(network.non_max_suppression(corners, rated, limit, below), (limit,))
    unused = picks.like(scores.shape[0])
    if not overlap.any():
        picks = network.select(cast(node.counting(limit, INT32), bool), unused, picks)
    is_kept = network.comparison(picks, unused, "less")
    indices = network.select(is_kept, picks, picks.like(0))
    count = network.reduce(cast(is_kept, INT32), [0])
    if not has_scores:
        return indices, count
    # An unused place reads the zero that is added here, even if there are no boxes.
    return indices, network.gather(network.pad(scores, [(0, 1)]), picks, bounds="lenient"), count
