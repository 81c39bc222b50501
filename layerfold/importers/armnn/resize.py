from layerfold.dialect import Value
from layerfold.importers.armnn.node import Node, converts, real, tensor_type


@converts("Resize", "ResizeBilinear")
def resize(node: Node) -> Value:
    x, fields = node.x, dict(node.fields)
    size = fields.pop("height"), fields.pop("width")
    if fields.setdefault("method", "bilinear") == "bilinear" and x.type != tensor_type(
        node.result(), x.shape
    ):
        x = real(x)  # Or else it would be rounded twice.
    return node.encoded(node.network.resize(x, size, **fields))
