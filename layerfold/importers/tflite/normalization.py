from layerfold.dialect import L2Normalization, LogSoftmax, Normalization, Softmax, Value
from layerfold.importers.tflite.elementwise import with_fused_activation
from layerfold.importers.tflite.node import Node, converts


@converts("SOFTMAX")
def softmax(node: Node) -> Value:
    return node.compute(Softmax, node.number(0), beta=node.option("Beta"))


@converts("LOG_SOFTMAX")
def log_softmax(node: Node) -> Value:
    return node.compute(LogSoftmax, node.number(0))


@converts("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Value:
    return with_fused_activation(node, node.compute(L2Normalization, node.number(0)))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> Value:
    fields = 2 * node.option("Radius") + 1, *map(node.option, ("Alpha", "Beta", "Bias"))
    return node.compute(Normalization, node.number(0), *fields)
