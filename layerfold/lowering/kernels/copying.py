"""The kernel that puts one operand of a concat among the channels of its result."""

from collections.abc import Mapping

from layerfold.dialect import BroadcastTo, Concat, Op, TensorType, Value, constant_value
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.emit.expressions import Expr, Index, constant
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.support.dimensions import is_open


def is_copied(type: TensorType) -> bool:
    """With one pixel, the operands are whole pieces of memory, which IREE places by itself."""
    has_pixels = type.size not in (0, type.shape[-1]) and not is_open(type.shape[-1])
    return type.dtype in (FLOAT32, INT32, *BYTES) and has_pixels


class Copy:
    """A broadcast of one number is written without being made."""

    name, reads_slices = "copy", True

    def __init__(self, op: Concat, x: Value) -> None:
        source = x.producer.input if isinstance(x.producer, BroadcastTo) else x
        self._number = constant_value(source) if source.type.size == 1 else None
        self.ops: list[Op] = [op]
        self.result, self.work = x, 4 * x.type.bytes
        self.reads = [x] if self._number is None else []

    def vector(
        self, tensors: Mapping[Value, Pixels], pixel: Index, first: Index, lanes: int
    ) -> Expr:
        if self._number is None:
            return (tensors[self.result].at(pixel) + first).load(lanes)
        return constant(self._number.item(), self.result.type.dtype, lanes)
