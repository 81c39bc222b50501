"""Convolutions."""

from typing import ClassVar

from layerfold.dialect.encoding import Pairs
from layerfold.dialect.matrix import MultiplyAccumulate
from layerfold.dialect.types import TensorType, require
from layerfold.dialect.window import Slide, slides


class Convolution(MultiplyAccumulate):
    """A window of weights slides over an NHWC input. Padding means real zero.

    `stride`, `dilation` and the `(before, after)` pairs of `padding` go height, then width.
    """

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Pairs = ((0, 0), (0, 0))

    @property
    def window(self) -> tuple[Slide, ...]:
        extents, size = self.input.shape[1:3], self.weights.shape[1:3]
        return slides(extents, size, self.stride, self.dilation, self.padding)

    def convolved(self) -> TensorType:
        require(self.input.rank == 4, f"the input must be NHWC, not {self.input.type}")
        require(self.weights.rank == 4, f"the weights must have 4 axes, not {self.weights.type}")
        return self.accumulated((self.input.shape[0], *(axis.outputs for axis in self.window)))


class Convolution2d(Convolution, name="convolution2d"):
    """Weights are `[O, H, W, I / groups]`; each group of outputs reads its own group of inputs."""

    groups: int = 1

    def infer(self) -> TensorType:
        result = self.convolved()
        outputs, _, _, depth = self.weights.shape
        require(self.groups > 0 and outputs % self.groups == 0, "groups must divide the outputs")
        read, given = depth * self.groups, self.input.shape[3]
        require(read == given, f"the weights read {read} channels, but the input has {given}")
        return result


class DepthwiseConvolution2d(Convolution, name="depthwise_convolution2d"):
    """Weights are `[1, H, W, I * multiplier]`; output channel `o` reads input `o // multiplier`."""

    channel_axis: ClassVar[int] = 3

    @property
    def multiplier(self) -> int:
        return self.weights.shape[3] // self.input.shape[3]

    def infer(self) -> TensorType:
        result = self.convolved()
        (one, _, _, outputs), inputs = self.weights.shape, self.input.shape[3]
        fits = one == 1 and inputs and outputs % inputs == 0
        require(fits, f"the weights must be [1, H, W, {inputs} * M], not {self.weights.type}")
        return result
