from layerfold.dialect import Pooling2d, Value
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.tflite.window import sliding

_FUNCTIONS = {"AVERAGE_POOL_2D": "average", "L2_POOL_2D": "l2", "MAX_POOL_2D": "max"}


@converts(*_FUNCTIONS)
def pooling(node: Node) -> Value:
    x, size = node.number(0), (node.option("FilterHeight"), node.option("FilterWidth"))
    fields = sliding(node, x, size) | {"quantization": x.type.quantization}
    pooled = node.move(Pooling2d, x, _FUNCTIONS[node.operator.name], size, **fields)
    return with_fused_activation(node, pooled)
