"""Layers that take a tensor apart."""

from collections.abc import Iterable
from typing import Any

from layerfold.dialect.axes import Order, Transposable
from layerfold.dialect.op import Operand, Verbatim
from layerfold.dialect.types import TensorType, require


class Selection(Transposable, Verbatim):
    """Takes evenly spaced elements along each axis; the result may then add or drop axes of 1."""

    input: Operand

    @property
    def ranges(self) -> list[range]:
        """The indices taken along each axis of the input."""
        raise NotImplementedError


class Slice(Selection, name="slice"):
    """The box of `size` whose first corner is `begin`."""

    begin: tuple[int, ...]
    size: tuple[int, ...]

    extent_fields = ("begin", "size")

    @property
    def ranges(self) -> list[range]:
        return [range(start, start + n) for start, n in zip(self.begin, self.size, strict=True)]

    def infer(self) -> TensorType:
        return _box(self.input.type, self.begin, self.size)


class StridedSlice(Selection, name="strided_slice"):
    """numpy's `input[begin[0]:end[0]:stride[0], ...]`. Bit `i` of a mask changes entry `i`.

    `begin_mask` and `end_mask` leave that end open, and `shrink_axis_mask` makes it the plain
    index `begin[i]`. `ellipsis_mask` makes it `...`, and `new_axis_mask` makes it `None`.
    """

    begin: tuple[int, ...]
    end: tuple[int, ...]
    stride: tuple[int, ...]
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0

    @property
    def index(self) -> tuple[slice | int | None, ...]:
        """The subscript for numpy, with an entry for every axis."""
        entries = [i for i in range(len(self.begin)) if not self.ellipsis_mask >> i & 1]
        index = [self._entry(i) for i in entries]
        spare = self.input.rank - sum(entry is not None for entry in index)
        require(spare >= 0, f"it has more subscripts than {self.input.type} has axes")
        require(len(entries) >= len(self.begin) - 1, "it can have only one ellipsis")
        place = min(set(range(len(self.begin) + 1)) - set(entries))
        return (*index[:place], *[slice(None)] * spare, *index[place:])

    def _entry(self, i: int) -> slice | int | None:
        if self.new_axis_mask >> i & 1:
            return None
        require(self.stride[i], "a stride cannot be 0")
        begin = None if self.begin_mask >> i & 1 else self.begin[i]
        if self.shrink_axis_mask >> i & 1:
            require(self.stride[i] > 0, "a shrunk axis cannot have a negative stride")
            return begin or 0
        return slice(begin, None if self.end_mask >> i & 1 else self.end[i], self.stride[i])

    @property
    def ranges(self) -> list[range]:
        ranges = []
        entries = (entry for entry in self.index if entry is not None)
        for entry, size in zip(entries, self.input.shape, strict=True):
            if isinstance(entry, int):
                require(-size <= entry < size, f"index {entry} is outside an axis of {size}")
                entry = slice(entry % size, entry % size + 1)
            ranges.append(range(size)[entry])
        return ranges

    @property
    def operand_axes(self) -> list[Order | None]:
        return [self._axes_without(type(None))]

    @property
    def result_axes(self) -> Order:
        return self._axes_without(int)

    @property
    def frame(self) -> int:
        """An axis for each entry of `index`, whether that adds it or drops it."""
        return len(self.index)

    def _axes_without(self, kind: type) -> Order:
        return tuple(axis for axis, entry in enumerate(self.index) if not isinstance(entry, kind))

    def reordered(self, order: Order) -> dict[str, Any]:
        index = [self.index[axis] for axis in order]
        cuts = [each if isinstance(each, slice) else slice(each or 0, 0) for each in index]

        def mask(flags: Iterable[bool]) -> int:
            return sum(flag << bit for bit, flag in enumerate(flags))

        return {
            "begin": [cut.start or 0 for cut in cuts],
            "end": [cut.stop or 0 for cut in cuts],
            "stride": [cut.step or 1 for cut in cuts],
            "begin_mask": mask(cut.start is None for cut in cuts),
            "end_mask": mask(cut.stop is None for cut in cuts),
            "shrink_axis_mask": mask(isinstance(each, int) for each in index),
            "ellipsis_mask": 0,
            "new_axis_mask": mask(each is None for each in index),
        }

    def infer(self) -> TensorType:
        same = len(self.begin) == len(self.end) == len(self.stride)
        require(same, "begin, end and stride must have one length")
        sizes = map(len, self.ranges)
        axes = [(entry, 1 if entry is None else next(sizes)) for entry in self.index]
        return self.input.type.moved(size for entry, size in axes if not isinstance(entry, int))


class Splitter(Transposable, Verbatim, name="splitter"):
    """A result for each of several boxes, which have these `origins` and `sizes`."""

    input: Operand
    origins: tuple[tuple[int, ...], ...]
    sizes: tuple[tuple[int, ...], ...]

    box_fields = ("origins", "sizes")

    def infer(self) -> tuple[TensorType, ...]:
        require(0 < len(self.origins) == len(self.sizes), "give an origin and a size for each box")
        boxes = zip(self.origins, self.sizes, strict=True)
        return tuple(_box(self.input.type, origin, size) for origin, size in boxes)


def _box(source: TensorType, begin: tuple[int, ...], size: tuple[int, ...]) -> TensorType:
    fits = len(begin) == len(size) == source.rank and all(
        0 <= start <= start + n <= extent
        for start, n, extent in zip(begin, size, source.shape, strict=True)
    )
    require(fits, f"a box of {size} at {begin} does not lie within {source}")
    return source.moved(size)
