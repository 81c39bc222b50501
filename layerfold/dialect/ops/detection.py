"""Layers that turn a detector's scores into a list of objects."""

import math
from enum import StrEnum, auto

from layerfold.dialect.encoding import OpenSize
from layerfold.dialect.op import Op, Operand
from layerfold.dialect.requirements import unified_shapes
from layerfold.dialect.types import INT32, TensorType, require


class NonMaxSuppression(Op, name="non_max_suppression"):
    """For each row of `scores[C, N]`, the int32 indices of up to `limit` of `boxes[N, 4]`.

    Boxes are `(ymin, xmin, ymax, xmax)`. The best score of at least `score_threshold` is taken,
    the first in a tie, and never NaN. Boxes whose intersection over union with it exceeds
    `iou_threshold` drop out, and so on. Unused places hold `N`, for which a lenient `gather` gives
    zeros.
    """

    boxes: Operand
    scores: Operand
    limit: OpenSize
    iou_threshold: float
    score_threshold: float = -math.inf

    def infer(self) -> TensorType:
        boxes, scores = self.boxes.type, self.scores.type
        message = f"it needs boxes [N, 4] and scores [C, N], not {boxes} and {scores}"
        require(scores.rank == 2, message)
        unified_shapes(boxes.shape, (scores.shape[1], 4), message)
        require(boxes.is_float and scores.is_float, "the boxes and the scores must be floats")
        require(0 <= self.iou_threshold <= 1, "iou_threshold must be from 0 to 1")
        return TensorType((scores.shape[0], self.limit), INT32)


class Decay(StrEnum):
    HARD = auto()
    LINEAR = auto()
    GAUSSIAN = auto()


class SoftSuppression(Op, name="soft_suppression"):
    """Soft-NMS of `boxes[N, C, 4]` and `scores[N, C]`: a box and a score for each row and class.

    Adjacent rows with equal int32 `images[N]` are one image's. In each image the best score is
    taken, up to `limit` times unless that is negative: the first class's in a tie, then the first
    row's, and never NaN. The other scores of its class are then multiplied by the `decay` of their
    box's intersection over union `o` with it, and drop out if that leaves them below
    `score_threshold`. A `gaussian` decay is `exp(-o * o / sigma)`. The others are 1 where `o` is
    below `iou_threshold`, and elsewhere 0 if `hard`, or `1 - o` if `linear`.

    Both results are `[N * C]`: the int32 places `row * C + class` that were taken, and the scores
    that they had by then. They are listed by image, then by class, then as they were taken. Unused
    places hold `N * C` and 0.
    """

    boxes: Operand
    scores: Operand
    images: Operand
    decay: Decay = Decay.GAUSSIAN
    limit: int = -1
    iou_threshold: float = 0.5
    sigma: float = 0.5
    score_threshold: float = 0.001

    def infer(self) -> tuple[TensorType, TensorType]:
        boxes, scores, images = (operand.type for operand in self.operands)
        message = (
            "it needs boxes [N, C, 4], scores [N, C] and int32 images [N], "
            f"not {boxes}, {scores} and {images}"
        )
        require(scores.rank == 2 and images.is_integer and images.dtype == INT32, message)
        unified_shapes(boxes.shape, (*scores.shape, 4), message)
        unified_shapes(images.shape, scores.shape[:1], message)
        require(boxes.is_float and scores.is_float, "the boxes and the scores must be floats")
        require(self.sigma > 0 or self.decay != "gaussian", "sigma must be positive")
        return TensorType((scores.size,), INT32), TensorType((scores.size,), scores.dtype)


class DetectionPostProcess(Op, name="detection_post_process"):
    """Decodes `boxes[1, N, 4]` against `anchors[N, 4]`, and applies `non_max_suppression`.

    Both are `(y, x, h, w)`, as is `scales`: a centre is `y / scale * anchor_h + anchor_y`, and a
    height `exp(h / scale) * anchor_h`. `scores` is `[1, N, classes]`, perhaps with a column for
    the background first. The results are float32: boxes `[1, D, 4]` as corners, classes `[1, D]`,
    scores `[1, D]` and the count `[1]`, where `D = max_detections * classes_per_detection`.
    Unused rows are 0.

    By default it suppresses once, by each box's best score, and a box that is kept fills
    `classes_per_detection` rows with its best classes. With `regular`, it keeps
    `detections_per_class` of each class, then the best `max_detections` of all those. Ties go to
    the first class, then to the first box.
    """

    boxes: Operand
    scores: Operand
    anchors: Operand
    classes: int
    max_detections: int
    score_threshold: float
    iou_threshold: float
    scales: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    regular: bool = False
    classes_per_detection: int = 1
    detections_per_class: int = 1

    def infer(self) -> tuple[TensorType, TensorType, TensorType, TensorType]:
        boxes, scores, anchors = (operand.type for operand in self.operands)
        for type in boxes, scores, anchors:
            require(type.is_float or type.quantization, f"{type} is neither float nor quantized")
        fits = anchors.size and anchors.shape[1:] == (4,)
        require(fits, f"the anchors must be [N, 4], not {anchors}")
        count = anchors.shape[0]
        fits = boxes.rank == 3 and boxes.shape[:2] == (1, count) and boxes.shape[2] >= 4
        require(fits, f"the boxes must be [1, {count}, 4], not {boxes}")
        shapes = [(1, count, self.classes + background) for background in (0, 1)]
        require(scores.shape in shapes, f"the scores must be {list(shapes[1])}, not {scores}")
        limits = self.max_detections, self.classes_per_detection, self.detections_per_class
        require(
            min(self.classes, *limits) > 0, "the numbers of classes and detections must be positive"
        )
        require(len(self.scales) == 4 and min(self.scales) > 0, "give four positive scales")
        require(0 <= self.iou_threshold <= 1, "iou_threshold must be from 0 to 1")
        rows = self.max_detections * self.classes_per_detection
        each = TensorType((1, rows))
        return TensorType((1, rows, 4)), each, each, TensorType((1,))
