"""Layers that turn open sizes into data, and data into open sizes."""

from typing import ClassVar

from layerfold.dialect.axes import Transposable
from layerfold.dialect.encoding import OpenSize, OpenSizes
from layerfold.dialect.op import Op, Operand, Verbatim
from layerfold.dialect.requirements import unified_shapes
from layerfold.dialect.types import BOOL, INT32, INT64, TensorType, require
from layerfold.support.dimensions import Dim
from layerfold.support.limits import MOST_ELEMENTS


class Sizes(Verbatim, name="sizes"):
    """An int64 tensor of `shape` that holds `values`, which may be open sizes."""

    values: OpenSizes
    shape: tuple[int, ...]

    def infer(self) -> TensorType:
        result = TensorType(self.shape, INT64)
        require(result.size == len(self.values), f"{len(self.values)} values do not fill {result}")
        return result


class Iota(Verbatim, name="iota"):
    """The first `count` whole numbers from 0, as int64 or `dtype="int32"`."""

    count: OpenSize

    def infer(self) -> TensorType:
        result = TensorType((self.count,), self.declared_dtype(INT64))
        require(result.dtype in (INT32, INT64), "its result must be int32 or int64")
        return result


class DefineSize(Verbatim, name="define_size"):
    """Gives the name `size` to the one integer in `input`, which is also its result.

    The layers after it may use that as an open size. A negative number is an error.
    """

    input: Operand
    size: OpenSize

    has_effect: ClassVar[bool] = True

    @property
    def out_of_range(self) -> str:
        return f"{self}: the size {self.size} must be from 0 to {MOST_ELEMENTS:,}"

    def infer(self) -> TensorType:
        source = self.input.type
        require(source.is_integer and source.size == 1, f"it needs one integer, not {source}")
        require(isinstance(self.size, Dim) and self.size.is_name, "size must be a name")
        return source


class SameShape(Transposable, Verbatim, name="same_shape"):
    """Its input, with its sizes spelled as in `shape`. Each call checks that they are the same."""

    input: Operand
    shape: OpenSizes

    extent_fields = ("shape",)

    def infer(self) -> TensorType:
        source = self.input.type
        unified_shapes(source.shape, self.shape, f"{source} cannot have the shape {self.shape}")
        return source.with_shape(self.shape)


class TruePlaces(Op, name="true_places"):
    """The int64 indices of the true elements of a vector, followed by zeros; and their count."""

    input: Operand

    def infer(self) -> tuple[TensorType, TensorType]:
        source = self.input.type
        require(source.dtype == BOOL and source.rank == 1, f"it needs a row of bools, not {source}")
        return TensorType(source.shape, INT64), TensorType((), INT64)
