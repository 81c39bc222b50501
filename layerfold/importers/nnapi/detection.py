import numpy as np

from layerfold.dialect import DetectionPostProcess, require
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.nnapi.node import Node, Results, converts
from layerfold.importers.values import by_channel, cast, parts


@converts("DETECTION_POSTPROCESSING", "T3 f4 b i3 f2 b > T2 I2", "F")
def detection(node: Node) -> Results:
    """The first column of the scores is the background, and a score must exceed the threshold."""
    network, dtype = node.network, node.element.dtype
    scores, boxes, anchors = (cast(x, FLOAT32) for x in node.inputs(0, 3))
    require(scores.rank == boxes.rank == 3 and scores.shape[0], "it needs batches of boxes")
    *scales, regular, most, per_box, per_class, least, overlap, labels_background = (
        node.scalar(place, "parameters") for place in range(3, 14)
    )
    least = max(np.nextafter(np.float32(least), np.float32(np.inf)), least + np.finfo(FLOAT32).tiny)
    limits = {"detections_per_class": per_class} if regular else {"classes_per_detection": per_box}
    fields = anchors, scores.shape[2] - 1, most, least, overlap, scales, regular
    images = zip(*(parts(x, scores.shape[0]) for x in (boxes, scores)), strict=True)
    found = [
        network.build(DetectionPostProcess, *each, *fields, **limits).results for each in images
    ]
    corners, classes, best, counts = (network.concat(each) for each in zip(*found, strict=True))
    counts = counts * (1 if regular else per_box)
    if labels_background:
        places = counts.like(np.arange(classes.shape[1]))
        is_used = network.comparison(places, by_channel(counts, 2, 0), "less")
        classes = classes + cast(is_used, FLOAT32)
    return cast(best, dtype), cast(corners, dtype), cast(classes, INT32), cast(counts, INT32)
