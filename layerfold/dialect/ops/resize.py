"""Resizing images."""

from enum import StrEnum, auto

from layerfold.dialect.encoding import OpenSizes
from layerfold.dialect.layout import Layout, Spatial
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import TensorType, require


class ResizeMethod(StrEnum):
    BILINEAR = auto()
    NEAREST = auto()


class Resize(Spatial, name="resize"):
    """An image, sampled at a new `size`: height, then width. The element type stays.

    Output `i` lies at input `i * in / out`. With `align_corners`, the first and the last pixels of
    both coincide instead; with `half_pixel_centers`, their outer edges do.
    """

    size: OpenSizes
    method: ResizeMethod = ResizeMethod.NEAREST
    align_corners: bool = False
    half_pixel_centers: bool = False
    layout: Layout = Layout.NHWC

    def infer(self) -> TensorType:
        source, (batch, *extents, channels) = self.input.type, self.image
        require(len(self.size) == 2, message := "size must be a height and a width")
        for extent, size in zip(extents, self.size, strict=True):
            require_at_least(extent, 1, f"the input has no pixels: {source}")
            require_at_least(size, 1, message)
        both = self.align_corners and self.half_pixel_centers
        require(not both, "align_corners and half_pixel_centers exclude each other")
        real = source.quantization or source.is_float
        require(
            real or self.method == "nearest", f"plain integers cannot be interpolated: {source}"
        )
        return source.moved(self.laid_out((batch, *self.size, channels)))
