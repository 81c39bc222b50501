"""Pooling."""

from enum import StrEnum, auto

from layerfold.dialect.encoding import Pairs
from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import TensorType, require
from layerfold.dialect.window import Slide, slides


class PoolingFunction(StrEnum):
    MAX = auto()
    AVERAGE = auto()
    L2 = auto()


class Pooling2d(Op, name="pooling2d"):
    """The maximum, mean or root mean square of each window of an NHWC input.

    Padding never supplies values, and a window wholly in it gives zero. With `count_padding`, it
    does count in the divisor. With `ceil`, the number of windows is rounded up.
    """

    input: Operand
    function: PoolingFunction
    size: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    padding: Pairs = ((0, 0), (0, 0))
    count_padding: bool = False
    ceil: bool = False

    @property
    def window(self) -> tuple[Slide, ...]:
        extents = self.input.shape[1:3]
        return slides(extents, self.size, self.stride, (1, 1), self.padding, self.ceil)

    def infer(self) -> TensorType:
        require(self.input.rank == 4, f"the input must be NHWC, not {self.input.type}")
        batch, _, _, channels = self.input.shape
        return self.computed((batch, *(axis.outputs for axis in self.window), channels), self.input)
