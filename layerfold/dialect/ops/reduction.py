"""Layers that reduce axes."""

import math
from enum import StrEnum, auto

from layerfold.dialect.axes import Order, Transposable
from layerfold.dialect.op import Operand
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import BOOL, TensorType, require


class ReduceOperation(StrEnum):
    MAX = auto()
    MEAN = auto()
    MIN = auto()
    PROD = auto()
    SUM = auto()


class Reduction(Transposable):
    """Reduces `axes`, which count from the end if negative. `keep_dims` leaves them as 1."""

    input: Operand
    axes: tuple[int, ...]
    keep_dims: bool = False

    axis_fields = ("axes",)

    @property
    def result_axes(self) -> Order:
        return self.frame_without(*(() if self.keep_dims else self.axes))

    @property
    def kind(self) -> ReduceOperation:
        raise NotImplementedError

    @property
    def reduced(self) -> tuple[int, ...]:
        """The axes, counted from the front, once each and in order."""
        return self.input.type.distinct_axes(self.axes)

    @property
    def count(self) -> int:
        """How many elements go into each result."""
        return math.prod(self.input.shape[axis] for axis in self.reduced)

    def infer(self) -> TensorType:
        for axis in self.reduced:
            require_at_least(self.input.shape[axis], 1, "an empty axis cannot be reduced")
        reduced, sizes = self.reduced, enumerate(self.input.shape)
        if self.keep_dims:
            shape = tuple(1 if axis in reduced else size for axis, size in sizes)
        else:
            shape = tuple(size for axis, size in sizes if axis not in reduced)
        if self.input.type.dtype == BOOL and self.kind in ("max", "min"):
            return TensorType(shape, BOOL)
        return self.computed(shape, self.input, integers=True)


class Mean(Reduction, name="mean"):
    """The mean over `axes`, which count from the end if negative. `keep_dims` leaves them as 1."""

    @property
    def kind(self) -> ReduceOperation:
        return ReduceOperation.MEAN


class Reduce(Reduction, name="reduce"):
    """As `mean`, with any `operation`. As in numpy, an empty list of axes reduces none.

    Of bools, `max` is "any" and `min` is "all". The mean of plain integers rounds towards zero.
    """

    operation: ReduceOperation = ReduceOperation.SUM

    @property
    def kind(self) -> ReduceOperation:
        return self.operation


class CumulativeSum(Transposable, name="cumulative_sum"):
    """Each element plus all those before it along `axis` or, with `reverse`, after it.

    With `exclusive`, the element itself is left out.
    """

    input: Operand
    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    axis_fields = ("axis",)

    def infer(self) -> TensorType:
        source = self.input.type
        source.normalize(self.axis)
        require(source.is_float or source.is_integer, f"it needs plain numbers, not {source}")
        return source
