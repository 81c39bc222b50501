"""Resizing images."""

from enum import StrEnum, auto

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import TensorType, require


class ResizeMethod(StrEnum):
    BILINEAR = auto()
    NEAREST = auto()


class Resize(Op, name="resize"):
    """An NHWC input, sampled at a new `size`: height, then width. The element type stays.

    Output `i` lies at input `i * in / out`. With `align_corners`, the first and the last pixels of
    both coincide instead; with `half_pixel_centers`, their outer edges do.
    """

    input: Operand
    size: tuple[int, ...]
    method: ResizeMethod = ResizeMethod.NEAREST
    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self) -> TensorType:
        source = self.input.type
        require(
            source.rank == 4 and all(source.shape[1:3]), f"the input must be NHWC, not {source}"
        )
        require(len(self.size) == 2 and min(self.size) > 0, "size must be a height and a width")
        both = self.align_corners and self.half_pixel_centers
        require(not both, "align_corners and half_pixel_centers exclude each other")
        real = source.quantization or source.dtype.kind == "f"
        require(
            real or self.method == "nearest", f"plain integers cannot be interpolated: {source}"
        )
        return source.moved((source.shape[0], *self.size, source.shape[3]))
