from layerfold.dialect import Softmax, Value
from layerfold.importers.tflite.node import Node, converts


@converts("SOFTMAX")
def softmax(node: Node) -> Value:
    return node.compute(Softmax, node.number(0), beta=node.option("Beta"))
