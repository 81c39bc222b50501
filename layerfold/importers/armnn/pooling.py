from layerfold.dialect import Pooling2d, Pooling3d, Value
from layerfold.importers.armnn.node import Node, converts
from layerfold.importers.armnn.window import window


@converts("Pooling2d", "Pooling3d")
def pooling(node: Node) -> Value:
    return node.compute(
        Pooling2d if node.layer.kind == "Pooling2d" else Pooling3d,
        node.x,
        node.fields["function"],
        count_padding=node.fields["padding_method"] == "ignore_value",
        ceil=node.fields["rounding"] == "ceiling",
        **window(node),
    )
