"""Layers that make bools, combine them or bits, and choose by them."""

from enum import StrEnum, auto

from layerfold.dialect.axes import Elementwise
from layerfold.dialect.op import Operand, Verbatim
from layerfold.dialect.ops.elementwise import Binary, broadcast
from layerfold.dialect.types import BOOL, TensorType, require


class ComparisonOperation(StrEnum):
    EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    NOT_EQUAL = auto()


class Comparison(Binary, name="comparison"):
    """Compares the real numbers in `left` and `right`, which broadcast. NaN is only `not_equal`."""

    operation: ComparisonOperation

    def infer(self) -> TensorType:
        left, right = self.left.type, self.right.type
        plain = not left.quantization and not right.quantization and left.dtype == right.dtype
        codes = all(type.quantization and type.axis is None for type in (left, right))
        require(plain or codes, f"{left} cannot be compared with {right}")
        return TensorType(self.shape, BOOL)


class LogicalOperation(StrEnum):
    AND = auto()
    OR = auto()


class LogicalBinary(Binary, name="logical_binary"):
    """Combines bools, which broadcast."""

    operation: LogicalOperation

    def infer(self) -> TensorType:
        left, right = self.left.type, self.right.type
        require(left.dtype == right.dtype == BOOL, f"it needs bools, not {left} and {right}")
        return TensorType(self.shape, BOOL)


class BitwiseOperation(StrEnum):
    AND = auto()
    OR = auto()
    XOR = auto()
    LEFT_SHIFT = auto()
    RIGHT_SHIFT = auto()


class Bitwise(Binary, name="bitwise"):
    """Combines the bits of plain integers, which broadcast.

    As in numpy, a right shift keeps the sign, and one by a negative count or by the width of the
    type or more shifts all bits out.
    """

    operation: BitwiseOperation

    def infer(self) -> TensorType:
        left, right = self.left.type, self.right.type
        fits = left.is_integer and right.is_integer and left.dtype == right.dtype
        require(fits, f"it needs plain integers of one type, not {left} and {right}")
        return TensorType(self.shape, left.dtype)


class Select(Elementwise, Verbatim, name="select"):
    """`chosen` where `condition` holds, and else `otherwise`. All three broadcast."""

    condition: Operand
    chosen: Operand
    otherwise: Operand

    def infer(self) -> TensorType:
        condition, chosen, otherwise = (operand.type for operand in self.operands)
        require(condition.dtype == BOOL, f"the condition must be bools, not {condition}")
        same = chosen.moved(()) == otherwise.moved(())
        require(same, f"{chosen} and {otherwise} must share one element type")
        return chosen.moved(broadcast(condition.shape, chosen.shape, otherwise.shape))
