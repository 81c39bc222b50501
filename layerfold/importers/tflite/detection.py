from collections.abc import Sequence

from layerfold.dialect import DetectionPostProcess, Value
from layerfold.importers.tflite.flatbuffer import custom
from layerfold.importers.tflite.node import Node, converts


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
