"""Where an image keeps its channels."""

from enum import StrEnum, auto
from typing import TYPE_CHECKING, ClassVar

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import require
from layerfold.signature import Shape


class Layout(StrEnum):
    NHWC = auto()
    NCHW = auto()
    NDHWC = auto()
    NCDHW = auto()


class Spatial(Op):
    """Its input and its result are images in `layout`, which each such op has as its last field."""

    input: Operand
    if TYPE_CHECKING:
        layout: Layout

    dimensions: ClassVar[int | None] = 2
    """The axes between batch and channels; None if any number will do."""

    @property
    def channels_first(self) -> bool:
        return self.layout.startswith("nc")

    @property
    def image(self) -> Shape:
        """The shape of the input, with its channels last."""
        source = self.input.type
        if self.dimensions is None:
            fits = source.rank > self.channels_first
        else:
            fits = source.rank == self.dimensions + 2
            suits = len(self.layout) == self.dimensions + 2
            require(suits, f"{self.layout.upper()} is not a layout of {self.dimensions} dimensions")
        require(fits, f"the input must be {self.layout.upper()}, not {source}")
        return self.channels_last(source.shape)

    def channels_last(self, shape: Shape) -> Shape:
        """A shape in this op's layout, with its channels last."""
        return (shape[0], *shape[2:], shape[1]) if self.channels_first else shape

    def laid_out(self, shape: Shape) -> Shape:
        """The inverse of `channels_last`."""
        return (shape[0], shape[-1], *shape[1:-1]) if self.channels_first else shape
