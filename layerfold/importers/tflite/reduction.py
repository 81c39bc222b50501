from layerfold.dialect import Mean, Value
from layerfold.importers.tflite.node import Node, converts


@converts("MEAN")
def mean(node: Node) -> Value:
    axes, keep_dims = node.integers(1, "axes"), bool(node.option("KeepDims"))
    return node.compute(Mean, node.number(0), axes, keep_dims)
