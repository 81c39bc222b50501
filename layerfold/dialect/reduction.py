"""Layers that reduce axes."""

import math

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import TensorType, require


class Mean(Op, name="mean"):
    """The mean over `axes`, which count from the end if negative. `keep_dims` leaves them as 1."""

    input: Operand
    axes: tuple[int, ...]
    keep_dims: bool = False

    @property
    def reduced(self) -> tuple[int, ...]:
        """The axes, counted from the front, once each and in order."""
        return tuple(sorted({self.input.type.normalize(axis) for axis in self.axes}))

    @property
    def count(self) -> int:
        """How many elements go into each result."""
        return math.prod(self.input.shape[axis] for axis in self.reduced)

    def infer(self) -> TensorType:
        require(self.count, "an empty axis has no mean")
        reduced, sizes = self.reduced, enumerate(self.input.shape)
        if self.keep_dims:
            shape = tuple(1 if axis in reduced else size for axis, size in sizes)
        else:
            shape = tuple(size for axis, size in sizes if axis not in reduced)
        return self.computed(shape, self.input)
