"""Normalizations, as arithmetic in floats."""

from collections.abc import Sequence
from typing import Any

from layerfold.dialect import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Normalization,
    RmsNormalization,
    Value,
    rule,
)
from layerfold.passes.decompose.forms import from_real, to_real


def _rsqrt(x: Value) -> Value:
    return x.network.elementwise_unary(x, "rsqrt")


def _deviation(x: Value, axes: Sequence[int]) -> Value:
    """x - mean(x). The mean is corrected by that of what it leaves, so equal numbers give 0."""
    rough = x.network.mean(x, axes, True)
    return x - (rough + x.network.mean(x - rough, axes, True))


@rule
def log_softmax_as_arithmetic(op: LogSoftmax) -> Value:
    """z - log(sum(exp(z))), where z = (x - max(x)) * beta.

    The greatest term is 1. It is summed apart, since float32 would lose the small ones beside it.
    """
    network, x = op.network, to_real(op.input)
    z = (x - network.reduce(x, [op.axis], True, "max")) * op.beta
    is_peak = network.comparison(z, z.like(0), "equal")
    small = network.select(is_peak, z.like(0), network.elementwise_unary(z, "exp"))
    peaks = network.reduce(network.cast(is_peak, dtype=z.type.dtype), [op.axis], True)
    rest = network.reduce(small, [op.axis], True) + (peaks - 1)
    return from_real(z - network.elementwise_unary(rest, "log1p"), op.result.type)


@rule
def batch_normalization_as_arithmetic(op: BatchNormalization) -> Value:
    """(x - mean) * (gamma * rsqrt(variance + epsilon)) + beta."""
    x, mean, variance, beta, gamma = map(to_real, op.operands)
    return from_real((x - mean) * (gamma * _rsqrt(variance + op.epsilon)) + beta, op.result.type)


@rule
def instance_normalization_as_arithmetic(op: InstanceNormalization) -> Value:
    """d * (gamma * rsqrt(mean(d * d) + epsilon)) + beta, where d = x - mean(x)."""
    network, x = op.network, to_real(op.input)
    d = _deviation(x, (1, 2))
    scale = _rsqrt(network.mean(d * d, (1, 2), True) + op.epsilon) * op.gamma
    return from_real(d * scale + op.beta, op.result.type)


@rule
def layer_normalization_as_arithmetic(op: LayerNormalization) -> Value:
    """d * rsqrt(mean(d * d) + epsilon), where d = x - mean(x)."""
    network, x = op.network, to_real(op.input)
    d = _deviation(x, op.axes)
    return from_real(d * _rsqrt(network.mean(d * d, op.axes, True) + op.epsilon), op.result.type)


@rule
def rms_normalization_as_arithmetic(op: RmsNormalization) -> Value:
    """x * rsqrt(mean(x * x) + epsilon)."""
    network, x = op.network, to_real(op.input)
    return from_real(x * _rsqrt(network.mean(x * x, op.axes, True) + op.epsilon), op.result.type)


@rule
def l2_normalization_as_arithmetic(op: L2Normalization) -> Value:
    """x * rsqrt(max(sum(x * x), epsilon))."""
    network, x = op.network, to_real(op.input)
    squares = network.activation(network.reduce(x * x, [-1], True), "clamp", min=op.epsilon)
    return from_real(x * _rsqrt(squares), op.result.type)


@rule
def normalization_as_pooling(op: Normalization) -> Value:
    """x * (k + alpha * cells * average_pool(x * x))^-beta. To pool channels, they become pixels."""
    network, x, radius = op.network, to_real(op.input), op.size // 2
    radii = radius, radius
    if op.neighbourhood == "across":
        x, radii = network.reshape(x, (1, x.type.size // x.shape[3], x.shape[3], 1)), (0, radius)
    size = [2 * each + 1 for each in radii]
    window: dict[str, Any] = {"size": size, "padding": [(each, each) for each in radii]}
    if op.method == "local_contrast":
        x = x - network.pooling2d(x, "average", **window)
    means = network.pooling2d(x * x, "average", count_padding=True, **window)
    base = means * (op.alpha * size[0] * size[1]) + op.k
    y = x * network.elementwise_binary(base, x.like(-op.beta), "power")
    return from_real(network.reshape(y, op.result.shape), op.result.type)


RULES = (
    log_softmax_as_arithmetic,
    batch_normalization_as_arithmetic,
    instance_normalization_as_arithmetic,
    layer_normalization_as_arithmetic,
    rms_normalization_as_arithmetic,
    l2_normalization_as_arithmetic,
    normalization_as_pooling,
)
