"""A tensor as a kernel sees it."""

from dataclasses import dataclass, replace

from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Index
from layerfold.lowering.emit.nests import strides_of
from layerfold.support.signature import Shape


@dataclass(frozen=True, kw_only=True)
class Pixels:
    """A tensor as pixels, each with the elements of its last axis. A row has `width` of them.

    They start `step` elements apart, which is more than they have if they are part of a wider
    tensor. A line buffer holds only so many `lines`, each row in the place of an earlier one.
    """

    buffer: Buffer
    step: int
    width: int
    lines: int = 0
    axes: int = 1
    """So many of its last axes together are a pixel's elements."""

    def strides(self, shape: Shape) -> Shape:
        """Of each axis of the tensor, or 0 for one of size 1."""
        strides = spread_strides(shape, self.step, self.axes)
        return tuple(0 if size == 1 else step for size, step in zip(shape, strides, strict=True))

    def at(self, pixel: Index) -> Buffer:
        assert not self.lines
        return self.buffer + pixel * self.step

    def row(self, y: Index) -> Buffer:
        return self.buffer + (y % self.lines if self.lines else y) * (self.width * self.step)

    def around(self, y: Index) -> "Pixels":
        """The same without a line buffer, but only for the pixels of this row."""
        if not self.lines:
            return self
        return replace(self, buffer=self.row(y) + y * -(self.width * self.step), lines=0)


def spread_strides(shape: Shape, step: int, axes: int) -> Shape:
    """Of a tensor whose pixels are `step` apart, and have so many of its last `axes`."""
    outer = len(shape) - axes
    return (*(step * n for n in strides_of(shape[:outer])), *strides_of(shape[outer:]))


def is_broadcast(shape: Shape, whole: Shape) -> bool:
    """Whether an operand's `shape` is not its result's. Equal sizes may be spelled differently."""
    return [size == 1 for size in shape] != [size == 1 for size in whole]
