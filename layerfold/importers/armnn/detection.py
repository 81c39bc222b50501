from collections.abc import Sequence

from layerfold.dialect import DetectionPostProcess, Value
from layerfold.importers.armnn.node import Node, converts


@converts("DetectionPostProcess")
def detection_post_process(node: Node) -> Sequence[Value]:
    """Each mode ignores the other's limit, which may then be 0."""
    fields = dict(node.fields)
    fields["scales"] = [fields.pop(f"scale_{axis}") for axis in "yxhw"]
    ignored = "classes_per_detection" if fields["regular"] else "detections_per_class"
    fields[ignored] = fields[ignored] or 1
    operands = *node.pair, node.constant("anchors")
    return node.network.build(DetectionPostProcess, *operands, **fields).results
