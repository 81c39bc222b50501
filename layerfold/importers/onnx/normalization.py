import math
from collections.abc import Sequence

from layerfold.dialect import Value, require
from layerfold.dialect.types import INT32
from layerfold.importers.onnx.elementwise import binary, unary
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.refusals import supports
from layerfold.importers.values import by_channel, cast, counting, reshaped


@converts("Softmax")
def softmax(node: Node) -> Value:
    return node.network.softmax(node.input(0), node.attribute("axis"))


@converts("LogSoftmax")
def log_softmax(node: Node) -> Value:
    return node.network.log_softmax(node.input(0), node.attribute("axis"))


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = x.network.mean(x, axes, True)
    return mean, x.network.mean((x - mean) * (x - mean), axes, True)


@converts("BatchNormalization")
def batch_normalization(node: Node) -> Results:
    (x, gamma, beta, *running), network = node.inputs, node.network
    image, kept = reshaped(x, (*x.shape, 1)) if x.rank == 1 else x, node.attribute("momentum")
    used, updated = running, []
    if node.attribute("training_mode"):
        axes = [axis for axis in range(image.rank) if axis != 1]
        used = [reshaped(each, gamma.shape) for each in _moments(image, axes)]
        updated = [old * kept + new * (1 - kept) for old, new in zip(running, used, strict=True)]
    (mean, variance), epsilon = used, node.attribute("epsilon")
    y = network.batch_normalization(image, mean, variance, beta, gamma, epsilon, "nchw")
    return reshaped(y, x.shape), *updated


@converts("InstanceNormalization")
def instance_normalization(node: Node) -> Value:
    x, scale, bias = node.inputs
    y = node.network.layer_normalization(x, range(2, x.rank), node.attribute("epsilon"))
    return y * by_channel(scale, x.rank) + by_channel(bias, x.rank)


@converts("GroupNormalization")
def group_normalization(node: Node) -> Value:
    """Before opset 21, the scale and the bias have an element for each group."""
    (x, scale, bias), groups = node.inputs, node.attribute("num_groups")
    n, c, *image = x.shape
    grouped = reshaped(x, (n, groups, c // groups, *image))
    y = node.network.layer_normalization(grouped, range(2, x.rank + 1), node.attribute("epsilon"))
    y = y if scale.shape == (groups,) else reshaped(y, x.shape)
    return reshaped(y * by_channel(scale, y.rank) + by_channel(bias, y.rank), x.shape)


@converts("LayerNormalization", typed=True)
def layer_normalization(node: Node) -> Results:
    """The statistics that it gives are float32, whatever its input is."""
    x, scale = node.input(0), node.input(1)
    axes, epsilon = range(node.axis(x, -1), x.rank), node.attribute("epsilon", 1e-5)
    y = node.network.layer_normalization(x, axes, epsilon) * scale
    y = y + node.input(2) if node.has(2) else y
    mean, variance = _moments(x, axes)
    return (
        node.scope.rounded(y, node.stored(0).type.dtype),
        mean,
        unary(variance + epsilon, "rsqrt"),
    )


@converts("RMSNormalization", "SimplifiedLayerNormalization", typed=True)
def rms_normalization(node: Node) -> Value:
    x, scale = node.input(0), node.input(1)
    axes, epsilon = range(node.axis(x, -1), x.rank), node.attribute("epsilon", 1e-5)
    y = node.network.rms_normalization(x, axes, epsilon)
    return node.scope.rounded(y * scale, node.stored(1).type.dtype)


@converts("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_normalization(node: Node) -> Results:
    """Its second and third outputs are for training, and ONNX Runtime leaves them unset."""
    is_rms, network = "Simplified" in node.operator, node.network
    node.refuse_others(4 if is_rms else 5, "epsilon")
    supports(not node.wants(1) and not node.wants(2), "with its statistics")
    x, bias = node.input(0), node.optional(3 if is_rms else 4)
    total = (x + bias if bias else x) + node.input(1)
    normalized = network.rms_normalization if is_rms else network.layer_normalization
    y = normalized(total, [-1], node.attribute("epsilon", 1e-12)) * node.input(2)
    return y + node.input(3) if node.has(3) and not is_rms else y, total, total, total


@converts("com.microsoft.EmbedLayerNormalization")
def embedding_normalization(node: Node) -> Results:
    """Its second output counts the ones of the mask."""
    node.refuse_others(9, "epsilon", "mask_index_type")
    words, network = node.input(0), node.network
    places = node.optional(8) or counting(network, words.shape[1])
    total = network.gather(node.input(2), words, bounds="strict")
    total += network.gather(node.input(3), places, bounds="strict")
    if node.has(1):
        total += network.gather(node.input(4), node.input(1), bounds="strict")
    y = network.layer_normalization(total, [-1], node.attribute("epsilon", 1e-12))
    mask = node.optional(7) or node.full(words.shape, 0, INT32)
    ones = cast(network.comparison(mask, mask.like(1), "equal"), INT32)
    return y * node.input(5) + node.input(6), network.reduce(ones, [1]), total


@converts("LpNormalization")
def lp_normalization(node: Node) -> Value:
    x, p, network = node.input(0), node.attribute("p"), node.network
    require(p in (1, 2), "p must be 1 or 2")
    norm = network.reduce(unary(x, "abs") if p == 1 else x * x, [node.axis(x)], True)
    norm = norm if p == 1 else unary(norm, "sqrt")
    return network.select(network.comparison(norm, x.like(0), "equal"), x.like(0), x / norm)


@converts("LRN")
def local_response_normalization(node: Node) -> Value:
    x, size, network = node.input(0), node.attribute("size"), node.network
    alpha, beta, k = map(node.attribute, ("alpha", "beta", "bias"))
    if size % 2 and x.rank == 4:
        return network.normalization(x, size, alpha / size, beta, k, layout="nchw")
    squares = reshaped(x * x, (*x.shape[:2], math.prod(x.shape[2:]), 1))
    padding = [((size - 1) // 2, size // 2), (0, 0)]
    means = network.pooling2d(squares, "average", (size, 1), (1, 1), padding, True)
    return x * binary(reshaped(means, x.shape) * alpha + k, x.like(-beta), "power")
