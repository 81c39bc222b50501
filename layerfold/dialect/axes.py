"""The traits of layers that give the same with their axes in another order."""

from typing import Any, ClassVar

from layerfold.dialect.op import Op
from layerfold.dialect.types import TensorType

Order = tuple[int, ...]
"""A permutation, spelled as a transpose's: the new axis `i` is the old axis `order[i]`."""


class Transposable(Op):
    """Transposes travel through it: `f(x)` is `f'(transpose(x))`, transposed back.

    Its axes are numbered as in its operand or result of the highest rank, which is its frame.
    `f'` differs in the fields that these class variables name.
    """

    axis_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that hold the number of an axis, or several."""
    extent_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that hold an entry for each axis."""
    box_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that hold rows, each with an entry for each axis."""
    broadcasts: ClassVar[bool] = False
    """Whether an operand with fewer axes stands for one that has more in front, of size 1."""

    @property
    def frame(self) -> int:
        return max(value.rank for value in (*self.operands, *self.results))

    @property
    def operand_axes(self) -> list[Order | None]:
        """The axes of the frame that each operand has; None for one that is left as it is."""
        frame = self.frame
        return [tuple(range(frame - x.rank, frame)) for x in self.operands]

    @property
    def result_axes(self) -> Order:
        return tuple(range(self.frame))

    def reordered(self, order: Order) -> dict[str, Any] | None:
        """The fields that change with the frame in this order, or None if it cannot be."""

        def renumbered(axes: int | Order) -> int | Order:
            if isinstance(axes, int):
                return order.index(axes % len(order))
            return tuple(sorted({order.index(axis % len(order)) for axis in axes}))

        def shuffled(entries: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(entries[axis] for axis in order)

        fields: dict[str, Any] = {key: renumbered(getattr(self, key)) for key in self.axis_fields}
        fields |= {key: shuffled(getattr(self, key)) for key in self.extent_fields}
        return fields | {key: tuple(map(shuffled, getattr(self, key))) for key in self.box_fields}

    def frame_without(self, *axes: int) -> Order:
        frame = self.frame
        dropped = {axis % frame for axis in axes}
        return tuple(axis for axis in range(frame) if axis not in dropped)


class Elementwise(Transposable):
    """Each element of its result comes from the same place in its operands, which broadcast."""

    broadcasts = True


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def composed(first: Order, second: Order) -> Order:
    """The one transpose that does `first`, and then `second`."""
    return tuple(first[axis] for axis in second)


def significant(type: TensorType, order: Order) -> Order:
    """`order` without the axes of size 1, whose place moves no element and needs only a reshape.

    A type that is quantized per axis cannot be reshaped, so all of its axes count.
    """
    return tuple(axis for axis in order if type.shape[axis] != 1 or type.axis is not None)
