"""Layers that pool a box of an image into a fixed grid, as a two-stage detector does."""

from enum import StrEnum, auto
from typing import ClassVar

from layerfold.dialect.op import Operand
from layerfold.dialect.ops.indexing import Bounds, Indexing
from layerfold.dialect.requirements import require_at_least, unified_shapes
from layerfold.dialect.types import INT32, INT64, TensorType, require
from layerfold.support.signature import Shape

_MOST_SAMPLES = 1024


class RoiFunction(StrEnum):
    AVERAGE = auto()
    MAX = auto()


class Regional(Indexing):
    """Cuts each of `boxes[N, 4]` into `size` cells, in the NHWC image that `indices[N]` names."""

    input: Operand
    boxes: Operand
    indices: Operand
    size: tuple[int, ...]

    bounds: ClassVar[Bounds] = Bounds.STRICT  # type: ignore[misc]

    @property
    def extents(self) -> Shape:
        return self.input.shape[:1]

    def infer(self) -> TensorType:
        source, boxes, indices = (operand.type for operand in self.operands)
        require(source.rank == 4, f"the input must be NHWC, not {source}")
        require(source.is_float and boxes.is_float, "the input and the boxes must be floats")
        message = f"it needs boxes [N, 4] and int32 or int64 indices [N], not {boxes} and {indices}"
        require(indices.rank == 1 and indices.is_integer, message)
        require(indices.dtype in (INT32, INT64), message)
        count, _ = unified_shapes(boxes.shape, (*indices.shape, 4), message)
        for extent in source.shape[:3]:
            require_at_least(extent, 1, f"the input has no pixels: {source}")
        require(len(self.size) == 2 and min(self.size) > 0, "size must be a height and a width")
        return TensorType((count, *self.size, source.shape[3]), source.dtype)


class RoiAlign(Regional, name="roi_align"):
    """`[N, *size, C]`: the average of a grid of bilinear samples in each cell of each box.

    `boxes[N, 4]` are `(xmin, ymin, xmax, ymax)` in pixels, and `indices[N]` name their images in
    the NHWC `input`. With `half_pixel`, pixel `i` lies at `i + 0.5`; without, it lies at `i`, and
    no box is less than a pixel high or wide. A cell has `samples` down and across, or for a 0 its
    own extent, rounded up. A sample more than a pixel outside the image is 0. As in ONNX, `max`
    takes the greatest of the samples' weighted pixels, four for each.
    """

    samples: tuple[int, ...] = (0, 0)
    function: RoiFunction = RoiFunction.AVERAGE
    half_pixel: bool = False

    def infer(self) -> TensorType:
        fits = len(self.samples) == 2 and all(0 <= n <= _MOST_SAMPLES for n in self.samples)
        require(fits, f"samples must be two numbers from 0 to {_MOST_SAMPLES}")
        return super().infer()


class RoiPool(Regional, name="roi_pool"):
    """`[N, *size, C]`: the greatest pixel that each cell of each box touches, or else 0.

    Its operands are those of `roi_align`. A box's corners are rounded, halves up, and limited to
    between 0 and the image's extent. It then has the pixels of both corners, and at least one.
    """
