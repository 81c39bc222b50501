"""Layers that take a tensor apart."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from layerfold.dialect.axes import Order, Transposable, composed
from layerfold.dialect.encoding import OpenRows, OpenSizes
from layerfold.dialect.op import Operand, Verbatim
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import TensorType, require
from layerfold.support.dimensions import greatest, is_open, least
from layerfold.support.integers import ceil_div
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.signature import Shape


class Span(NamedTuple):
    """Like a `range`, whose `start` and `length` may be open."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def of(cls, size: int, cut: slice) -> "Span":
        """As Python cuts an axis of `size`. No size reaches the limit on elements."""
        step = 1 if cut.step is None else cut.step
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def place(index: int | None, default: int) -> int:
            if index is None:
                return default
            if not is_open(index) and abs(index) >= MOST_ELEMENTS:
                return high if index > 0 else low
            is_negative = least(greatest(-index, 0), 1)
            return least(greatest(index + size * is_negative, low), high)

        first, last = (low, high) if step > 0 else (high, low)
        start, stop = place(cut.start, first), place(cut.stop, last)
        distance = greatest(stop - start if step > 0 else start - stop, 0)
        return cls(start, ceil_div(distance, abs(step)), step)


class Selection(Transposable, Verbatim):
    """Takes evenly spaced elements along each axis; the result may then add or drop axes of 1."""

    input: Operand

    @property
    def spans(self) -> list[Span]:
        """The indices taken along each axis of the input."""
        raise NotImplementedError


class Slice(Selection, name="slice"):
    """The box of `size` whose first corner is `begin`. With `stride`, it takes those steps."""

    begin: OpenSizes
    size: OpenSizes
    stride: tuple[int, ...] = ()

    extent_fields = ("begin", "size")

    @property
    def spans(self) -> list[Span]:
        return list(map(Span, self.begin, self.size, self.stride or [1] * len(self.size)))

    def reordered(self, order: Order) -> dict[str, Any] | None:
        strides = {"stride": composed(self.stride, order)} if self.stride else {}
        return (super().reordered(order) or {}) | strides

    def infer(self) -> TensorType:
        return _box(self.input.type, self.begin, self.size, self.stride)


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
    def spans(self) -> list[Span]:
        def span(entry: slice | int, size: int) -> Span:
            if isinstance(entry, slice):
                return Span.of(size, entry)
            message = f"index {entry} is outside an axis of {size}"
            require_at_least(size, -entry if entry < 0 else entry + 1, message)
            return Span(entry + size if entry < 0 else entry, 1)

        entries = (entry for entry in self.index if entry is not None)
        return [span(*each) for each in zip(entries, self.input.shape, strict=True)]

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
        sizes = (each.length for each in self.spans)
        axes = [(entry, 1 if entry is None else next(sizes)) for entry in self.index]
        return self.input.type.moved(size for entry, size in axes if not isinstance(entry, int))


class Splitter(Transposable, Verbatim, name="splitter"):
    """A result for each of several boxes, which have these `origins` and `sizes`."""

    input: Operand
    origins: OpenRows
    sizes: OpenRows

    box_fields = ("origins", "sizes")

    def infer(self) -> tuple[TensorType, ...]:
        require(0 < len(self.origins) == len(self.sizes), "give an origin and a size for each box")
        boxes = zip(self.origins, self.sizes, strict=True)
        return tuple(_box(self.input.type, origin, size) for origin, size in boxes)


def _box(source: TensorType, begin: Shape, size: Shape, stride: Shape = ()) -> TensorType:
    message, steps = f"a box of {size} at {begin} does not lie within {source}", stride
    steps = steps or (1,) * source.rank
    require(len(begin) == len(size) == len(steps) == source.rank and all(steps), message)
    for start, count, step, extent in zip(begin, size, steps, source.shape, strict=True):
        require_at_least(count, 0, message)
        # With no elements, it may begin just past either end.
        is_empty, last = 1 - least(count, 1), start + (count - 1) * step
        first, end = (start, last) if step > 0 else (last + (step + 1) * is_empty, start)
        require_at_least(first, 0, message)
        require_at_least(extent, end + 1, message)
    return source.moved(size)
