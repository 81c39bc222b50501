"""The demo's network, which also shows how to build one from Python."""

import math
from typing import Any

import numpy as np

from layerfold.dialect import Network, Quantization, TensorType, Value

SEED = 0

_RELU6 = Quantization(6 / 255, -128)
_LINEAR = Quantization(8 / 127)
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def build_network() -> Network:
    """Expand, depthwise and project, with the transposes that a converter from NCHW leaves."""
    network, random = Network(), np.random.default_rng(SEED)

    def weights(shape: tuple[int, ...], axis: int) -> Value:
        """Scaled so that a layer's outputs vary about as much as its inputs."""
        scale = math.sqrt(2 * shape[axis] / math.prod(shape)) / 73
        scales = Quantization(scale * random.uniform(0.8, 1.2, shape[axis]), axis=axis)
        return network.constant(random.integers(-127, 128, shape, np.int8), quantization=scales)

    def convolve(x: Value, channels: int | None, size: int, stride: int, relu: bool) -> Value:
        """Without `channels`, it is depthwise."""
        x, quantization = network.transpose(x, _TO_NHWC), _RELU6 if relu else _LINEAR
        fields: dict[str, Any] = {"stride": (stride, stride), "padding": [(size // 2,) * 2] * 2}
        if channels is None:
            filters = weights((1, size, size, x.shape[3]), axis=3)
            x = network.depthwise_convolution2d(x, filters, quantization=quantization, **fields)
        else:
            filters = weights((channels, size, size, x.shape[3]), axis=0)
            x = network.convolution2d(x, filters, quantization=quantization, **fields)
        if relu:
            x = network.activation(x, "clamp", min=0, max=6, quantization=quantization)
        return network.transpose(x, _TO_NCHW)

    x = network.input("image", TensorType((1, 3, 96, 96)))
    x = convolve(network.quantize(x, quantization=Quantization(1 / 255, -128)), 16, 3, 2, relu=True)
    for channels, stride in (16, 1), (24, 2), (32, 2), (64, 2):
        if channels != x.shape[1]:
            x = convolve(x, 4 * x.shape[1], 1, 1, relu=True)
        x = convolve(convolve(x, None, 3, stride, relu=True), channels, 1, 1, relu=False)
    x = network.mean(network.transpose(x, _TO_NHWC), (1, 2), quantization=_LINEAR)
    network.output("scores", network.fully_connected(x, weights((10, 64), 0), quantization=_LINEAR))
    return network
