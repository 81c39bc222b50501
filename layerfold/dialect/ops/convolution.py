"""Convolutions."""

from typing import ClassVar

from layerfold.dialect.axes import Order
from layerfold.dialect.encoding import OpenPairs, OpenSizes, Pairs
from layerfold.dialect.layout import Layout, Spatial
from layerfold.dialect.ops.matrix import MultiplyAccumulate
from layerfold.dialect.requirements import require_at_least, unified
from layerfold.dialect.types import TensorType, require
from layerfold.dialect.window import Slide, slides
from layerfold.support.signature import Shape


class Filtering(MultiplyAccumulate, Spatial):
    """A window of weights meets an image."""

    weights_follow_layout: ClassVar[bool] = True
    """Whether the weights' input channels come second where the image's do."""

    @property
    def operand_axes(self) -> list[Order | None]:
        image, _, *bias = super().operand_axes
        return [image, image if self.weights_follow_layout else None, *bias]

    @property
    def filters(self) -> Shape:
        """The shape of the weights, as it would be with the channels last."""
        weights, rank = self.weights.type, len(self.image)
        require(weights.rank == rank, f"the weights must have {rank} axes, not {weights}")
        return self.channels_last(weights.shape) if self.weights_follow_layout else weights.shape

    def filtered(self, extents: Shape) -> TensorType:
        result = self.accumulated((self.image[0], *extents))
        return result.with_shape(self.laid_out(result.shape))

    def require_depth(self, read: int) -> None:
        given = self.image[-1]
        unified(read, given, f"the weights read {read} channels, but the input has {given}")


class Convolution(Filtering):
    """A window of weights slides over an image. Padding means real zero.

    `stride`, `dilation` and the `(before, after)` pairs of `padding` go height, then width.
    """

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: OpenPairs = ((0, 0), (0, 0))

    @property
    def taps(self) -> Shape:
        return self.filters[1:3]

    @property
    def window(self) -> tuple[Slide, ...]:
        return slides(self.image[1:-1], self.taps, self.stride, self.dilation, self.padding)

    def convolved(self) -> TensorType:
        return self.filtered(tuple(axis.outputs for axis in self.window))


class Convolution2d(Convolution, name="convolution2d"):
    """Weights are `[O, H, W, I / groups]`, or `[O, I / groups, H, W]` for NCHW.

    Each group of outputs reads its own group of inputs. Padding means real zero.
    """

    groups: int = 1
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        result = self.convolved()
        outputs, _, _, depth = self.filters
        require(self.groups > 0 and outputs % self.groups == 0, "groups must divide the outputs")
        self.require_depth(depth * self.groups)
        return result


class DepthwiseConvolution2d(Convolution, name="depthwise_convolution2d"):
    """Weights are `[1, H, W, I * multiplier]` in either layout.

    Output channel `o` reads input channel `o // multiplier`.
    """

    layout: Layout = Layout.NHWC

    channel_axis: ClassVar[int] = 3
    weights_follow_layout: ClassVar[bool] = False

    @property
    def multiplier(self) -> int:
        return self.weights.shape[3] // self.image[3]

    def infer(self) -> TensorType:
        result = self.convolved()
        (one, _, _, outputs), inputs = self.weights.shape, self.image[3]
        fits = one == 1 and inputs and outputs % inputs == 0
        require(fits, f"the weights must be [1, H, W, {inputs} * M], not {self.weights.type}")
        return result


class Convolution3d(Convolution, name="convolution3d"):
    """Weights are `[D, H, W, I, O]` in either layout. The fields go depth, height, width."""

    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)
    padding: OpenPairs = ((0, 0), (0, 0), (0, 0))
    layout: Layout = Layout.NDHWC

    dimensions: ClassVar[int | None] = 3
    channel_axis: ClassVar[int] = 4
    weights_follow_layout: ClassVar[bool] = False

    @property
    def taps(self) -> Shape:
        return self.filters[:3]

    def infer(self) -> TensorType:
        self.require_depth(self.filters[3])
        return self.convolved()


class TransposeConvolution2d(Filtering, name="transpose_convolution2d"):
    """Each input pixel adds a window of weights to the result, `stride` after its neighbour's.

    Weights are as for `convolution2d`. `padding` is cut off the result, which leaves
    `(in - 1) * stride + taps - padding`. A given `output_size` moves the far edges instead.
    """

    stride: tuple[int, ...] = (1, 1)
    padding: Pairs = ((0, 0), (0, 0))
    output_size: OpenSizes = ()
    layout: Layout = Layout.NHWC

    @property
    def places(self) -> int:
        return self.input.type.size // self.image[3]

    def infer(self) -> TensorType:
        self.require_depth(self.filters[3])
        require(len(self.stride) == 2 and min(self.stride) > 0, "give two positive strides")
        valid = len(self.padding) == 2 and min(map(min, self.padding)) >= 0
        require(valid, "give (before, after) for the height and the width, none of them negative")
        axes = zip(self.image[1:3], self.filters[1:3], self.stride, self.padding, strict=True)
        size = self.output_size or tuple((n - 1) * s + k - sum(pair) for n, k, s, pair in axes)
        message = "the input and the result need a positive height and width"
        require(len(size) == 2, message)
        for each in *size, *self.image[1:3]:
            require_at_least(each, 1, message)
        return self.filtered(size)
