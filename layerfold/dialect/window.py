"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from layerfold.dialect.encoding import Pairs
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import require
from layerfold.support.dimensions import greatest, is_at_least, least
from layerfold.support.integers import ceil_div


@dataclass(frozen=True)
class Slide:
    """How a window of `size` taps slides along one axis of `extent` cells.

    Tap `t` of output `o` reads cell `o * stride + t * dilation - before`; a cell outside the axis
    is padding. With `ceil`, the last window may overhang the padding, if it starts before it.
    """

    extent: int
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False

    def __post_init__(self) -> None:
        require(min(self.size, self.stride, self.dilation) > 0, _POSITIVE)
        for margin in self.before, self.after:
            require_at_least(margin, 0, "padding cannot be negative")
        require_at_least(self.extent, 1, "a window cannot slide over an empty axis")
        message = f"a window of {self.span} does not fit an axis of {self.extent}"
        if self.ceil:
            require_at_least(self.outputs, 1, message)
        else:
            require_at_least(self.before + self.extent + self.after, self.span, message)

    @property
    def span(self) -> int:
        """The cells from a window's first tap to its last."""
        return (self.size - 1) * self.dilation + 1

    @cached_property
    def outputs(self) -> int:
        room = self.before + self.extent + self.after - self.span
        if not self.ceil:
            return room // self.stride + 1
        steps = ceil_div(room, self.stride)
        return steps + least(greatest(self.before + self.extent - steps * self.stride, 0), 1)

    @property
    def reach(self) -> int:
        """The cells that all windows cover together, padding included."""
        return (self.outputs - 1) * self.stride + self.span

    @property
    def is_padded(self) -> bool:
        """Whether any window may read padding."""
        return self.before != 0 or not is_at_least(self.extent, self.reach)

    @property
    def is_trivial(self) -> bool:
        """Whether each output reads just the cell in its own place."""
        return self.size == self.stride == 1 and not self.is_padded


_POSITIVE = "a window's size, stride and dilation must be positive"


def slides(
    extents: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Pairs,
    ceil: bool = False,
) -> tuple[Slide, ...]:
    """A Slide for each spatial axis."""
    fields = {"size": size, "stride": stride, "dilation": dilation, "padding": padding}
    for name, values in fields.items():
        require(len(values) == len(extents), f"{name} must have {len(extents)} entries")
    return tuple(
        Slide(extent, size[axis], stride[axis], dilation[axis], *padding[axis], ceil)
        for axis, extent in enumerate(extents)
    )
