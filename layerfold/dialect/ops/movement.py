"""Layers that move elements and leave their values as they are."""

import math
from enum import StrEnum, auto
from itertools import accumulate, combinations

from layerfold.dialect.axes import Order, Transposable, inverse
from layerfold.dialect.encoding import OpenPairs, OpenSizes
from layerfold.dialect.op import Operand, Verbatim
from layerfold.dialect.requirements import require_at_least, unified, unified_shapes
from layerfold.dialect.types import TensorType, require
from layerfold.support.dimensions import greatest, least
from layerfold.support.signature import Shape


class Reshape(Verbatim, name="reshape"):
    """The same elements, in the same order, with another shape."""

    input: Operand
    shape: OpenSizes

    def destination(self, axis: int) -> int | None:
        """Where an axis of the input goes, unless it is split or joined."""
        place = math.prod(self.input.shape[:axis]), self.input.shape[axis]
        places = [(math.prod(self.shape[:each]), size) for each, size in enumerate(self.shape)]
        return places.index(place) if place in places else None

    def infer(self) -> TensorType:
        source = self.input.type
        unified(math.prod(self.shape), source.size, f"{source} cannot become {self.shape}")
        return source.moved(self.shape)


class Permutation(Verbatim):
    """Reorders axes: result axis `i` is input axis `order[i]`, however the op spells that."""

    input: Operand

    @property
    def order(self) -> tuple[int, ...]:
        raise NotImplementedError

    def destination(self, axis: int) -> int:
        return self.order.index(axis)

    def infer(self) -> TensorType:
        ((name, axes),) = self.attributes.items()
        permutes = sorted(axes) == list(range(self.input.rank))
        require(permutes, f"{name} {axes} must permute the axes of {self.input.type}")
        return self.input.type.permuted(self.order)


class Transpose(Permutation, name="transpose"):
    """Result axis `i` is input axis `perm[i]`, as in numpy."""

    perm: tuple[int, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return self.perm


class Permute(Permutation, name="permute"):
    """Input axis `i` becomes result axis `mapping[i]`: the inverse of a transpose's spelling."""

    mapping: tuple[int, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return inverse(self.mapping)


class Concat(Transposable, Verbatim, name="concat"):
    """The inputs, joined along `axis`. They share one element type, quantization included.

    Given `origins`, each input has its first corner there instead, and together they fill a box.
    """

    inputs: tuple[Operand, ...]
    axis: int = 0
    origins: tuple[tuple[int, ...], ...] = ()

    axis_fields, box_fields = ("axis",), ("origins",)

    @property
    def corners(self) -> list[Shape]:
        """Where each input begins in the result."""
        if self.origins:
            return list(self.origins)
        first = self.inputs[0].type
        axis = first.normalize(self.axis)
        starts = accumulate((value.shape[axis] for value in self.inputs[:-1]), initial=0)
        return [tuple(start * (each == axis) for each in range(first.rank)) for start in starts]

    def _tiled(self, types: list[TensorType]) -> TensorType:
        ranks = {*map(len, self.origins), *(type.rank for type in types)}
        require(len(self.origins) == len(types) and len(ranks) == 1, "each input needs an origin")
        require(len({type.moved(()) for type in types}) == 1, "the inputs' element types differ")
        boxes = [
            [(start, start + size) for start, size in zip(origin, type.shape, strict=True)]
            for origin, type in zip(self.origins, types, strict=True)
        ]
        result = types[0].moved(max(end for _, end in axis) for axis in zip(*boxes, strict=True))
        apart = all(
            any(max(p[0], q[0]) >= min(p[1], q[1]) for p, q in zip(*pair, strict=True))
            for pair in combinations(boxes, 2)
        )
        inside = all(start >= 0 for origin in self.origins for start in origin)
        full = sum(type.size for type in types) == result.size
        require(apart and inside and full, "the inputs must fill a box, and not overlap")
        return result

    def infer(self) -> TensorType:
        require(self.inputs, "it needs 1 operand or more")
        first, *others = (value.type for value in self.inputs)
        if self.origins:
            return self._tiled([first, *others])
        axis = first.normalize(self.axis)

        rest = first.shape[:axis] + first.shape[axis + 1 :]
        for other in others:
            if other.dtype == first.dtype and first.axis is None and other.axis is None:
                same = other.quantization == first.quantization
                require(same, f"{first} and {other} differ in quantization; `quantize` one first")
            message = f"{first} and {other} may differ only in the size of axis {axis}"
            is_alike = (other.dtype, other.quantization) == (first.dtype, first.quantization)
            require(other.rank == first.rank and is_alike, message)
            rest = unified_shapes(rest, other.shape[:axis] + other.shape[axis + 1 :], message)
        total = sum(value.shape[axis] for value in self.inputs)
        return first.moved((*rest[:axis], total, *rest[axis:]))


class Append(Verbatim, name="append"):
    """`concat` along the first axis. If that updates a state, its memory grows in place."""

    input: Operand
    rows: Operand

    def infer(self) -> TensorType:
        source, rows = self.input.type, self.rows.type
        message = f"{source} and {rows} may differ only in the size of their first axis"
        require(source.rank and rows.rank and source.moved(()) == rows.moved(()), message)
        rest = unified_shapes(source.shape[1:], rows.shape[1:], message)
        return source.moved((source.shape[0] + rows.shape[0], *rest))


class Stack(Transposable, Verbatim, name="stack"):
    """Inputs of one type, side by side along a new `axis`."""

    inputs: tuple[Operand, ...]
    axis: int

    axis_fields = ("axis",)

    @property
    def operand_axes(self) -> list[Order | None]:
        return [self.frame_without(self.axis)] * len(self.inputs)

    def infer(self) -> TensorType:
        require(self.inputs, "it needs 1 operand or more")
        first, count = self.inputs[0].type, len(self.inputs)
        for other in self.inputs:
            message = f"the inputs differ: {first} and {other.type}"
            first = first.with_shape(unified_shapes(first.shape, other.shape, message))
            require(other.type.with_shape(first.shape) == first, message)
        axis = first.moved((count, *first.shape)).normalize(self.axis)
        return first.moved((*first.shape[:axis], count, *first.shape[axis:]))


class PaddingMode(StrEnum):
    CONSTANT = auto()
    REFLECT = auto()
    SYMMETRIC = auto()


class Pad(Transposable, Verbatim, name="pad"):
    """Adds `(before, after)` cells to each axis: the real number `value`, or a mirror image.

    `symmetric` repeats the edge in the mirror image, and `reflect` does not.
    """

    input: Operand
    padding: OpenPairs
    value: float = 0.0
    mode: PaddingMode = PaddingMode.CONSTANT

    extent_fields = ("padding",)

    def infer(self) -> TensorType:
        source = self.input.type
        require(len(self.padding) == source.rank, f"padding needs a pair for each axis of {source}")
        real = source.is_float or source.quantization
        whole = real or (
            self.value.is_integer() and source.limits[0] <= self.value <= source.limits[1]
        )
        require(whole, f"{source} cannot hold {self.value:g}")
        axes = list(zip(source.shape, self.padding, strict=True))
        for size, pair in axes:
            for cells in pair:
                require_at_least(cells, 0, "padding cannot be negative")
            if self.mode != "constant" and (cells := greatest(*pair)):
                message = f"an axis of {size} is too short to mirror {cells} cells"
                require_at_least(size, cells + least(cells, int(self.mode == "reflect")), message)
        return source.moved(size + sum(pair) for size, pair in axes)


class ChannelShuffle(Transposable, Verbatim, name="channel_shuffle"):
    """Deals `groups` equal parts of `axis` out in turn: `y[i * G + j] = x[j * (C / G) + i]`."""

    input: Operand
    groups: int
    axis: int = -1

    axis_fields = ("axis",)

    def infer(self) -> TensorType:
        source = self.input.type
        size = source.shape[source.normalize(self.axis)]
        message = f"groups must divide an axis of {size}"
        require(self.groups > 0, message)
        unified(size % self.groups, 0, message)
        return source.moved(source.shape)


class ReverseV2(Transposable, Verbatim, name="reverse_v2"):
    """The elements in the opposite order along each of `axes`."""

    input: Operand
    axes: tuple[int, ...]

    axis_fields = ("axes",)

    def infer(self) -> TensorType:
        source = self.input.type
        require(len(source.distinct_axes(self.axes)) == len(self.axes), "an axis is given twice")
        return source.moved(source.shape)


class Tile(Transposable, Verbatim, name="tile"):
    """The input, repeated `multiples[i]` times along each axis `i`."""

    input: Operand
    multiples: OpenSizes

    extent_fields = ("multiples",)

    def infer(self) -> TensorType:
        source = self.input.type
        message = f"multiples needs a count for each axis of {source}"
        require(len(self.multiples) == source.rank, message)
        for count in self.multiples:
            require_at_least(count, 0, message)
        return source.moved(n * size for n, size in zip(self.multiples, source.shape, strict=True))


class BroadcastTo(Transposable, Verbatim, name="broadcast_to"):
    """The input, repeated to fill `shape` by numpy's rules."""

    input: Operand
    shape: OpenSizes

    extent_fields, broadcasts = ("shape",), True

    def infer(self) -> TensorType:
        source, result = self.input.type, self.input.type.moved(self.shape)
        message = f"{source} cannot be broadcast to {self.shape}"
        require(source.rank <= result.rank, message)
        for size, wanted in zip(source.shape[::-1], self.shape[::-1], strict=False):
            unified(wanted if size == 1 else size, wanted, message)
        return result
