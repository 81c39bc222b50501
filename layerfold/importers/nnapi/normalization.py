from collections.abc import Callable
from functools import partial

from layerfold.dialect import L2Normalization, LogSoftmax, Softmax, Value
from layerfold.importers.nnapi.node import Node, converts
from layerfold.importers.values import reshaped


@converts("SOFTMAX", "T f [i > T", "FQ", rank=4)
@converts("LOG_SOFTMAX", "T f i > T", "F")
def softmax(node: Node) -> Value:
    kind = Softmax if node.operator == "SOFTMAX" else LogSoftmax
    return node.compute(kind, node.input(0), node.scalar(2, "axis", -1), node.scalar(1, "beta"))


def _across_channels(node: Node, place: int, layer: Callable[[Value], Value]) -> Value:
    """`layer` of an image whose channels are the axis that is given at `place`."""
    x, network = node.input(0), node.network
    order = list(range(x.rank))
    order.append(order.pop(x.type.normalize(node.scalar(place, "axis", -1))))
    x = network.transpose(x, order)
    y = layer(reshaped(x, (*[1] * (4 - x.rank), *x.shape)))
    return network.permute(reshaped(y, x.shape), order)


@converts("L2_NORMALIZATION", "T [i > T", "FQ", rank=4)
def l2_normalization(node: Node) -> Value:
    return _across_channels(node, 1, partial(node.compute, L2Normalization))


@converts("LOCAL_RESPONSE_NORMALIZATION", "T i f3 [i > T", "F", rank=4)
def local_response_normalization(node: Node) -> Value:
    radius, k, alpha, beta = (node.scalar(place, "parameters") for place in range(1, 5))
    size = 2 * min(radius, max(node.input(0).shape, default=1)) + 1
    return _across_channels(node, 5, lambda x: node.network.normalization(x, size, alpha, beta, k))


@converts("INSTANCE_NORMALIZATION", "T f3 b > T", "F")
def instance_normalization(node: Node) -> Value:
    fields = [node.scalar(place, "parameters") for place in range(1, 4)]
    return node.in_nhwc(4, lambda x: node.network.instance_normalization(x, *fields))
