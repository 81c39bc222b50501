"""Pooling."""

from enum import StrEnum, auto
from typing import ClassVar

from layerfold.dialect.encoding import OpenPairs
from layerfold.dialect.layout import Layout, Spatial
from layerfold.dialect.types import TensorType
from layerfold.dialect.window import Slide, slides


class PoolingFunction(StrEnum):
    MAX = auto()
    AVERAGE = auto()
    L2 = auto()


class Pooling(Spatial):
    """The maximum, mean or root mean square of each window of an image."""

    function: PoolingFunction
    size: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    padding: OpenPairs = ((0, 0), (0, 0))
    count_padding: bool = False
    ceil: bool = False

    @property
    def window(self) -> tuple[Slide, ...]:
        extents, stride = self.image[1:-1], self.stride
        if not any(stride):
            stride = (max(extents) + max(map(sum, self.padding), default=0),) * len(stride)
        return slides(extents, self.size, stride, (1,) * len(extents), self.padding, self.ceil)

    def infer(self) -> TensorType:
        batch, *_, channels = self.image
        shape = (batch, *(axis.outputs for axis in self.window), channels)
        return self.computed(self.laid_out(shape), self.input)


class Pooling2d(Pooling, name="pooling2d"):
    """The maximum, mean or root mean square of each window of an image.

    Padding never supplies values, and a window wholly in it gives zero. With `count_padding`, it
    does count in the divisor. With `ceil`, the number of windows is rounded up. If every stride
    is 0, there is only the first window.
    """

    layout: Layout = Layout.NHWC


class Pooling3d(Pooling, name="pooling3d"):
    """As `pooling2d`. The fields go depth, height, width."""

    stride: tuple[int, ...] = (1, 1, 1)
    padding: OpenPairs = ((0, 0), (0, 0), (0, 0))
    layout: Layout = Layout.NDHWC

    dimensions: ClassVar[int | None] = 3
