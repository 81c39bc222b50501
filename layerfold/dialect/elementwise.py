"""Layers that compute each element from the same element of their operands."""

import math
from enum import StrEnum, auto

import numpy as np

from layerfold.dialect.op import Op, Operand, Value
from layerfold.dialect.types import TensorType, require
from layerfold.errors import NetworkError
from layerfold.signature import Shape


class ActivationFunction(StrEnum):
    ABS = auto()
    CLAMP = auto()
    ELU = auto()
    GELU = auto()
    HARD_SWISH = auto()
    LEAKY_RELU = auto()
    LINEAR = auto()
    RELU = auto()
    SIGMOID = auto()
    SOFT_RELU = auto()
    SQRT = auto()
    SQUARE = auto()
    TANH = auto()


class Unary(Op):
    """A function of one number. Quantized, it is a table of 256 codes."""

    input: Operand

    def infer(self) -> TensorType:
        return self.computed(self.input.shape, self.input)


class Activation(Unary, name="activation"):
    """A function of one number. These have parameters:

    `clamp` limits `x` to `min` and `max`; `linear` is `alpha * x + offset`; `tanh` is
    `alpha * tanh(beta * x)`; below zero, `leaky_relu` is `alpha * x` and `elu` `alpha * (e^x - 1)`.
    """

    function: ActivationFunction
    min: float = -math.inf
    max: float = math.inf
    alpha: float = 1.0
    beta: float = 1.0
    offset: float = 0.0

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest result, if all that the function does is to limit `x`."""
        return {"relu": (0.0, math.inf), "clamp": (self.min, self.max)}.get(self.function)

    def infer(self) -> TensorType:
        require(self.min <= self.max, f"min ({self.min:g}) must not exceed max ({self.max:g})")
        for name in self.mlir.attributes:
            takes = name == "function" or name in _PARAMETERS.get(self.function, ())
            require(takes, f"{self.function} has no parameter {name}")
        return super().infer()


_PARAMETERS = {
    "clamp": ("min", "max"),
    "elu": ("alpha",),
    "leaky_relu": ("alpha",),
    "linear": ("alpha", "offset"),
    "tanh": ("alpha", "beta"),
}


class UnaryOperation(StrEnum):
    ABS = auto()
    CEIL = auto()
    EXP = auto()
    LOG = auto()
    NEG = auto()
    RSQRT = auto()
    SIN = auto()
    SQRT = auto()


class ElementwiseUnary(Unary, name="elementwise_unary"):
    """A function of one number, with no parameters. `rsqrt` is `1 / sqrt(x)`."""

    operation: UnaryOperation


class Floor(Unary, name="floor"):
    """The greatest whole number that is not above each element."""


class BinaryOperation(StrEnum):
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    POWER = auto()
    SQUARED_DIFFERENCE = auto()


class ElementwiseBinary(Op, name="elementwise_binary"):
    """`left` combined with `right`, which broadcast against each other as in numpy."""

    left: Operand
    right: Operand
    operation: BinaryOperation

    def infer(self) -> TensorType:
        return self.computed(_broadcast(self.left, self.right), self.left, self.right)


class Prelu(Op, name="prelu"):
    """`input`, times `alpha` where it is negative. They broadcast against each other."""

    input: Operand
    alpha: Operand

    def infer(self) -> TensorType:
        return self.computed(_broadcast(self.input, self.alpha), self.input, self.alpha)


def _broadcast(left: Value, right: Value) -> Shape:
    try:
        return np.broadcast_shapes(left.shape, right.shape)
    except ValueError:
        raise NetworkError(f"{left.type} and {right.type} do not broadcast") from None
