"""Layers that read or write at indices which another tensor holds."""

import math
from enum import StrEnum, auto
from typing import TYPE_CHECKING

import numpy as np

from layerfold.dialect.encoding import OpenSizes
from layerfold.dialect.op import Op, Operand, Value, Verbatim
from layerfold.dialect.requirements import require_at_least, unified_shapes
from layerfold.dialect.types import BOOL, INT32, INT64, TensorType, require
from layerfold.support.dimensions import least
from layerfold.support.signature import Array, Shape


class Bounds(StrEnum):
    FROM_END = auto()
    STRICT = auto()
    LENIENT = auto()


class Indexing(Op):
    """Has `indices`, and `bounds` that say which of them are allowed."""

    if TYPE_CHECKING:  # As fields, they have another place in each subclass.
        indices: Operand
        bounds: Bounds

    @property
    def extents(self) -> Shape:
        """The sizes of the axes that are indexed."""
        raise NotImplementedError

    def inside(self, indices: Array) -> Array:
        """Whether each index, or each row of subscripts, is in range."""
        rows = indices.reshape(-1, len(self.extents))
        lowest = np.negative(self.extents) * (self.bounds != Bounds.STRICT)
        return np.asarray(((rows >= lowest) & (rows < self.extents)).all(1))

    @property
    def out_of_range(self) -> str:
        lowest = (-size * int(self.bounds != Bounds.STRICT) for size in self.extents)
        ranges = (f"{low} to {size - 1}" for low, size in zip(lowest, self.extents, strict=True))
        return f"an index is out of range; it must be from {', '.join(ranges)}"


class Gather(Indexing, Verbatim, name="gather"):
    """numpy's `take(input, indices, axis)`. The first `batch_dims` axes of both go together.

    A negative index counts from the end, and any other that is out of range is an error. With
    `strict` bounds, a negative one is an error too. With `lenient` ones, none is: it reads zero.
    """

    input: Operand
    indices: Operand
    axis: int = 0
    batch_dims: int = 0
    bounds: Bounds = Bounds.FROM_END

    @property
    def extents(self) -> Shape:
        return (self.input.shape[self.axis],)

    def infer(self) -> TensorType:
        source, indices, batch = self.input.type, _checked(self.indices), self.batch_dims
        axis = source.normalize(self.axis)
        _require_places(source.shape[axis], indices, "an empty axis cannot be indexed")
        message = f"{source} and {self.indices.type} do not share {batch} leading axes"
        require(0 <= batch <= axis, message)
        shared = unified_shapes(source.shape[:batch], indices[:batch], message)
        before, after = source.shape[batch:axis], source.shape[axis + 1 :]
        return source.moved((*shared, *before, *indices[batch:], *after))


class GatherNd(Indexing, Verbatim, name="gather_nd"):
    """The last axis of `indices` subscripts the first axes of `input`, each as in `gather`."""

    input: Operand
    indices: Operand
    bounds: Bounds = Bounds.FROM_END

    @property
    def extents(self) -> Shape:
        return self.input.shape[: self.indices.shape[-1]]

    def infer(self) -> TensorType:
        return self.input.type.moved(_picked(self.input.shape, self.indices))


class ScatterFunction(StrEnum):
    UPDATE = auto()
    ADD = auto()
    SUB = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MUL = auto()


class ScatterNd(Indexing, name="scatter_nd"):
    """`input`, with `updates` applied in order at the places that `gather_nd` would read.

    Without `input`, it starts from zeros of `shape`. `bounds` are as for `gather`; with
    `lenient` ones, an index out of range changes nothing.
    """

    indices: Operand
    updates: Operand
    input: Operand | None = None
    function: ScatterFunction = ScatterFunction.UPDATE
    shape: OpenSizes = ()
    bounds: Bounds = Bounds.FROM_END

    @property
    def extents(self) -> Shape:
        return self.result.shape[: self.indices.shape[-1]]

    def infer(self) -> TensorType:
        updates = self.updates.type
        require(not (self.input and self.shape), "give an input or a shape, but not both")
        result = self.input.type if self.input else updates.moved(self.shape)
        wanted = result.moved(_picked(result.shape, self.indices))
        message = f"the updates must be {wanted}, not {updates}"
        unified_shapes(updates.shape, wanted.shape, message)
        require(updates.moved(()) == wanted.moved(()), message)
        logical = self.function in ("update", "maximum", "minimum")
        require(logical or updates.dtype != BOOL, f"bools have no {self.function}")
        return result


def _checked(indices: Value) -> Shape:
    plain = indices.type.is_integer and indices.type.dtype in (INT32, INT64)
    require(plain, f"the indices must be int32 or int64, not {indices.type}")
    return indices.shape


def _require_places(extent: int, indices: Shape, message: str) -> None:
    """An empty axis has no place for any index."""
    require_at_least(extent, least(math.prod(indices), 1), message)


def _picked(shape: Shape, indices: Value) -> Shape:
    """The shape of what `indices` picks out of a tensor."""
    require(_checked(indices), "the indices need an axis for the subscripts")
    *leading, depth = indices.shape
    message = f"{depth} subscripts cannot index the shape {shape}"
    require(0 < depth <= len(shape), message)
    for extent in shape[:depth]:
        _require_places(extent, indices.shape, message)
    return (*leading, *shape[depth:])
