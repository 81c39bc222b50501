"""Layers that read or write at indices which another tensor holds.

A negative index counts from the end. At any other that is out of range, a gather reads zero and a
scatter writes nothing.
"""

from enum import StrEnum, auto

from layerfold.dialect.op import Op, Operand, Value, Verbatim
from layerfold.dialect.types import BOOL, INT32, INT64, TensorType, require
from layerfold.signature import Shape


class Gather(Verbatim, name="gather"):
    """numpy's `take(input, indices, axis)`. The first `batch_dims` axes of both go together.

    A negative index counts from the end, and any other that is out of range reads zero.
    """

    input: Operand
    indices: Operand
    axis: int = 0
    batch_dims: int = 0

    def infer(self) -> TensorType:
        source, indices, batch = self.input.type, _checked(self.indices), self.batch_dims
        axis = source.normalize(self.axis)
        require(source.shape[axis], "an empty axis cannot be indexed")
        fits = 0 <= batch <= axis and source.shape[:batch] == indices[:batch]
        require(fits, f"{source} and {self.indices.type} do not share {batch} leading axes")
        return source.moved((*source.shape[:axis], *indices[batch:], *source.shape[axis + 1 :]))


class GatherNd(Verbatim, name="gather_nd"):
    """The last axis of `indices` subscripts the first axes of `input`, each as in `gather`."""

    input: Operand
    indices: Operand

    def infer(self) -> TensorType:
        return self.input.type.moved(_picked(self.input.shape, self.indices))


class ScatterFunction(StrEnum):
    UPDATE = auto()
    ADD = auto()
    SUB = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MUL = auto()


class ScatterNd(Op, name="scatter_nd"):
    """`input`, with `updates` applied in order at the places that `gather_nd` would read.

    Without `input`, it starts from zeros of `shape`. An index out of range changes nothing.
    """

    indices: Operand
    updates: Operand
    input: Operand | None = None
    function: ScatterFunction = ScatterFunction.UPDATE
    shape: tuple[int, ...] = ()

    def infer(self) -> TensorType:
        updates = self.updates.type
        require(not (self.input and self.shape), "give an input or a shape, but not both")
        result = self.input.type if self.input else updates.moved(self.shape)
        wanted = result.moved(_picked(result.shape, self.indices))
        require(updates == wanted, f"the updates must be {wanted}, not {updates}")
        logical = self.function in ("update", "maximum", "minimum")
        require(logical or updates.dtype != BOOL, f"bools have no {self.function}")
        return result


def _checked(indices: Value) -> Shape:
    plain = indices.type.is_integer and indices.type.dtype in (INT32, INT64)
    require(plain, f"the indices must be int32 or int64, not {indices.type}")
    return indices.shape


def _picked(shape: Shape, indices: Value) -> Shape:
    """The shape of what `indices` picks out of a tensor."""
    require(_checked(indices), "the indices need an axis for the subscripts")
    *leading, depth = indices.shape
    fits = 0 < depth <= len(shape) and all(shape[:depth])
    require(fits, f"{depth} subscripts cannot index the shape {shape}")
    return (*leading, *shape[depth:])
