"""Layers that find the largest or the smallest elements."""

from enum import StrEnum, auto

from layerfold.dialect.axes import Order, Transposable
from layerfold.dialect.encoding import OpenSize
from layerfold.dialect.op import Op, Operand
from layerfold.dialect.requirements import require_at_least
from layerfold.dialect.types import INT32, INT64, TensorType, require


class Extreme(StrEnum):
    MIN = auto()
    MAX = auto()


class ArgMinMax(Transposable, name="arg_min_max"):
    """The index of the least or the greatest element along `axis`, as int32 or `dtype="int64"`.

    The first wins a tie. As in numpy, NaN wins over every number, for either function.
    """

    input: Operand
    function: Extreme
    axis: int = -1

    axis_fields = ("axis",)

    @property
    def result_axes(self) -> Order:
        return self.frame_without(self.axis)

    def infer(self) -> TensorType:
        source = self.input.type.moved(self.input.shape)
        axis = source.normalize(self.axis)
        require_at_least(source.shape[axis], 1, "an empty axis cannot be searched")
        shape = source.shape[:axis] + source.shape[axis + 1 :]
        result = TensorType(shape, self.declared_dtype(INT32))
        require(result.dtype in (INT32, INT64), "its result must be int32 or int64")
        return result


class TopK(Op, name="top_k"):
    """The `k` greatest elements along the last axis, in falling order, and their int32 indices.

    The first wins a tie, and NaN wins over every number.
    """

    input: Operand
    k: OpenSize

    def infer(self) -> tuple[TensorType, TensorType]:
        source = self.input.type
        require(source.rank, message := f"{source} has no top {self.k}")
        require_at_least(self.k, 0, message)
        require_at_least(source.shape[-1], self.k, message)
        shape = (*source.shape[:-1], self.k)
        return source.moved(shape), TensorType(shape, INT32)
