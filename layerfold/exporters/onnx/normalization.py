import numpy as np

from layerfold.dialect import (
    BatchNormalization,
    Exponentiation,
    InstanceNormalization,
    LayerNormalization,
    Normalization,
    Normalizing,
    Softmax,
    Standardizing,
)
from layerfold.exporters.onnx.elementwise import scaled
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write
from layerfold.support.dimensions import is_open


def has_operator(op: Normalizing | Standardizing) -> bool:
    match op:
        case LayerNormalization():
            return bool(op.reduced) and op.reduced[0] + len(op.reduced) == op.input.rank
        case BatchNormalization():
            return op.channels_first
        case InstanceNormalization():
            return not is_open(op.image[3])
        case Normalization():
            is_usual = (op.neighbourhood, op.method) == ("across", "local_brightness")
            return is_usual and op.alpha > 0 and op.beta > 0
    return False


@write.register
def exponentiation(op: Exponentiation, graph: Graph, x: Edge) -> Edge:
    operator = "Softmax" if isinstance(op, Softmax) else "LogSoftmax"
    return scaled(x, op.beta).apply(operator, axis=op.axis)


@write.register
def layer_normalization(op: LayerNormalization, graph: Graph, x: Edge) -> Edge:
    shape, axis = op.input.shape, op.reduced[0]
    if axis == 2 and op.reduced[1:] and not is_open(shape[1]):
        ones = np.ones(shape[1])
        return x.apply("InstanceNormalization", x.like(ones), x.like(0 * ones), epsilon=op.epsilon)
    shape = shape[axis:]
    scale = x.like(1).apply("Expand", shape) if is_open(shape) else x.like(np.ones(shape))
    return x.apply("LayerNormalization", scale, axis=axis, epsilon=op.epsilon)


@write.register
def batch_normalization(op: BatchNormalization, graph: Graph, x: Edge, *statistics: Edge) -> Edge:
    mean, variance, beta, gamma = statistics
    return x.apply("BatchNormalization", gamma, beta, mean, variance, epsilon=op.epsilon)


@write.register
def instance_normalization(op: InstanceNormalization, graph: Graph, x: Edge) -> Edge:
    gamma, beta = (x.like(np.full(op.image[3], each)) for each in (op.gamma, op.beta))
    return x.apply("InstanceNormalization", gamma, beta, epsilon=op.epsilon)


@write.register
def normalization(op: Normalization, graph: Graph, x: Edge) -> Edge:
    size = op.size // 2 * 2 + 1
    return x.apply("LRN", size=size, alpha=op.alpha * size, beta=op.beta, bias=op.k)
