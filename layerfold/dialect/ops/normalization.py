"""Layers that scale values by a statistic of their neighbours."""

import math
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import ClassVar

from layerfold.dialect.axes import Transposable
from layerfold.dialect.layout import Layout, Spatial
from layerfold.dialect.op import Operand, Value
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import TensorType, require


class Exponentiation(Transposable):
    """Compares `e^(beta * x)` with its sum along `axis`."""

    input: Operand
    axis: int = -1
    beta: float = 1.0

    axis_fields = ("axis",)

    def infer(self) -> TensorType:
        self.input.type.normalize(self.axis)
        require(0 <= self.beta < math.inf, "beta must be finite and not negative")
        return self.computed(self.input.shape, self.input)


class Softmax(Exponentiation, name="softmax"):
    """`e^(beta * x)`, divided by its sum along `axis`."""


class LogSoftmax(Exponentiation, name="log_softmax"):
    """The logarithm of `softmax`, computed so that it stays finite."""


class Standardizing(Transposable):
    """Divides by a statistic of `axes`. A scale and a bias follow it as plain arithmetic."""

    input: Operand
    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5

    axis_fields = ("axes",)

    @property
    def reduced(self) -> tuple[int, ...]:
        return self.input.type.distinct_axes(self.axes)

    def infer(self) -> TensorType:
        _require_elements(self.input, [self.input.shape[axis] for axis in self.reduced])
        return self.computed(self.input.shape, self.input)


class LayerNormalization(Standardizing, name="layer_normalization"):
    """`(x - mean) / sqrt(variance + epsilon)`, with both statistics taken over `axes`.

    A scale and a bias follow it as plain arithmetic.
    """


class RmsNormalization(Standardizing, name="rms_normalization"):
    """`x / sqrt(mean(x^2) + epsilon)`, with the mean taken over `axes`."""


def _require_elements(x: Value, sizes: Sequence[int]) -> None:
    for size in sizes:
        require_at_least(size, 1, f"an empty axis cannot be normalized: {x.type}")


class Normalizing(Spatial):
    """Keeps the shape of its input."""

    def infer(self) -> TensorType:
        _require_elements(self.input, self.image[1:])
        return self.computed(self.input.shape, self.input)


class BatchNormalization(Normalizing, name="batch_normalization"):
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, for each channel, at any rank."""

    mean: Operand
    variance: Operand
    beta: Operand
    gamma: Operand
    epsilon: float = 1e-4
    layout: Layout = Layout.NHWC

    dimensions: ClassVar[int | None] = None

    def infer(self) -> TensorType:
        channels = self.image[-1]
        for operand in self.operands[1:]:
            type = operand.type
            fits = type.shape == (channels,) and (type.is_float or type.quantization)
            require(fits, f"each statistic must be {channels} real numbers, not {type}")
        return super().infer()


class InstanceNormalization(Normalizing, name="instance_normalization"):
    """`batch_normalization` by the mean and the variance of each channel of each image."""

    gamma: float = 1.0
    beta: float = 0.0
    epsilon: float = 1e-12
    layout: Layout = Layout.NHWC


class L2Normalization(Normalizing, name="l2_normalization"):
    """`x / sqrt(max(sum(x^2), epsilon))`, with the sum over the channels, at any rank."""

    epsilon: float = 1e-12
    layout: Layout = Layout.NHWC

    dimensions: ClassVar[int | None] = None


class Neighbourhood(StrEnum):
    ACROSS = auto()
    WITHIN = auto()


class NormalizationMethod(StrEnum):
    LOCAL_BRIGHTNESS = auto()
    LOCAL_CONTRAST = auto()


class Normalization(Normalizing, name="normalization"):
    """Local response normalization: `x / (k + alpha * sum(x^2))^beta`.

    The sum reaches `size // 2` to either side, `across` the channels or over a square `within`
    one, and stops at the edges. `alpha` is not divided by the size. `local_contrast`, which Arm NN
    names but does not define, first takes from each `x` the mean of that neighbourhood.
    """

    size: int
    alpha: float = 1.0
    beta: float = 0.5
    k: float = 1.0
    neighbourhood: Neighbourhood = Neighbourhood.ACROSS
    method: NormalizationMethod = NormalizationMethod.LOCAL_BRIGHTNESS
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        require(self.size > 0, "size must be positive")
        return super().infer()
