"""Where an image keeps its channels."""

from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar

from layerfold.dialect.axes import Order, Transposable
from layerfold.dialect.op import Operand
from layerfold.dialect.types import require
from layerfold.support.signature import Shape


class Layout(StrEnum):
    NHWC = auto()
    NCHW = auto()
    NDHWC = auto()
    NCDHW = auto()


class Spatial(Transposable):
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
    def operand_axes(self) -> list[Order | None]:
        return [self.result_axes, *[None] * (len(self.operands) - 1)]

    def reordered(self, order: Order) -> dict[str, Any] | None:
        """It can take only the order of the other layout."""
        axes, middle = tuple(range(self.input.rank)), self.layout.replace("c", "")[1:]
        if self.channels_first:
            return {"layout": f"n{middle}c"} if order == self.channels_last(axes) else None
        return {"layout": f"nc{middle}"} if order == (0, axes[-1], *axes[1:-1]) else None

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
