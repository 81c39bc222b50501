"""Layers that compute each element from the same element of their operands."""

import math
from enum import StrEnum, auto
from functools import partial, reduce
from itertools import zip_longest
from typing import ClassVar

from layerfold.dialect.axes import Elementwise
from layerfold.dialect.op import Operand
from layerfold.dialect.requirements import unified
from layerfold.dialect.types import BOOL, TensorType, require
from layerfold.support.signature import Shape


class ActivationFunction(StrEnum):
    ABS = auto()
    CLAMP = auto()
    ELU = auto()
    GELU = auto()
    GELU_TANH = auto()
    HARD_SWISH = auto()
    LEAKY_RELU = auto()
    LINEAR = auto()
    RELU = auto()
    SIGMOID = auto()
    SOFT_RELU = auto()
    SQRT = auto()
    SQUARE = auto()
    TANH = auto()


class Unary(Elementwise):
    """A function of one number. Quantized, it is a table with an entry for each code."""

    input: Operand

    def infer(self) -> TensorType:
        return self.computed(self.input.shape, self.input, integers=self.keeps_integers)

    @property
    def keeps_integers(self) -> bool:
        """Whether it takes plain integers too."""
        return False


class Activation(Unary, name="activation"):
    """A function of one number. These have parameters:

    `clamp` limits `x` to `min` and `max`; `linear` is `alpha * x + offset`; `tanh` is
    `alpha * tanh(beta * x)`; below zero, `leaky_relu` is `alpha * x` and `elu` `alpha * (e^x - 1)`.
    `gelu_tanh` is the tanh approximation of `gelu`. `abs`, `clamp`, `relu` and `square` take plain
    integers too.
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

    @property
    def keeps_integers(self) -> bool:
        return self.function in ("abs", "clamp", "relu", "square")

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
    ACOS = auto()
    ACOSH = auto()
    ASIN = auto()
    ASINH = auto()
    ATAN = auto()
    ATANH = auto()
    CEIL = auto()
    COS = auto()
    COSH = auto()
    ERF = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    LOGICAL_NOT = auto()
    NEG = auto()
    ROUND = auto()
    RSQRT = auto()
    SIGN = auto()
    SIN = auto()
    SINH = auto()
    SQRT = auto()


class ElementwiseUnary(Unary, name="elementwise_unary"):
    """A function of one number, with no parameters. `rsqrt` is `1 / sqrt(x)`.

    `log1p` is `log(1 + x)`, `expm1` is `exp(x) - 1`, and `round` takes halves to even. `abs`, `neg`
    and `sign` take plain integers too, and `logical_not` only bools.
    """

    operation: UnaryOperation

    @property
    def keeps_integers(self) -> bool:
        return self.operation in ("abs", "neg", "sign")

    def infer(self) -> TensorType:
        if self.operation != "logical_not":
            return super().infer()
        require(self.input.type.dtype == BOOL, f"logical_not needs bools, not {self.input.type}")
        return self.input.type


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
    FLOOR_DIV = auto()
    FLOOR_MOD = auto()


class Binary(Elementwise):
    """`left` combined with `right`, which broadcast against each other as in numpy."""

    left: Operand
    right: Operand

    @property
    def shape(self) -> Shape:
        return broadcast(self.left.shape, self.right.shape)


class Arithmetic(Binary):
    """A `BinaryOperation`, however the op spells it."""

    @property
    def kind(self) -> BinaryOperation:
        raise NotImplementedError

    def infer(self) -> TensorType:
        return self.computed(self.shape, self.left, self.right, integers=True)


class ElementwiseBinary(Arithmetic, name="elementwise_binary"):
    """`left` combined with `right`, which broadcast against each other as in numpy.

    Plain integers wrap around. Their `div`, and their `power` with a negative exponent, round
    towards zero, and dividing them by zero gives 0.
    """

    operation: BinaryOperation

    @property
    def kind(self) -> BinaryOperation:
        return self.operation


class NamedBinary(Arithmetic):
    """One of Arm NN's older layers, which each have a single operation."""

    fixed: ClassVar[BinaryOperation]

    @property
    def kind(self) -> BinaryOperation:
        return self.fixed


class Addition(NamedBinary, name="addition"):
    """`elementwise_binary` with the operation `add`."""

    fixed = BinaryOperation.ADD


class Subtraction(NamedBinary, name="subtraction"):
    """`elementwise_binary` with the operation `sub`."""

    fixed = BinaryOperation.SUB


class Multiplication(NamedBinary, name="multiplication"):
    """`elementwise_binary` with the operation `mul`."""

    fixed = BinaryOperation.MUL


class Division(NamedBinary, name="division"):
    """`elementwise_binary` with the operation `div`."""

    fixed = BinaryOperation.DIV


class Maximum(NamedBinary, name="maximum"):
    """`elementwise_binary` with the operation `maximum`."""

    fixed = BinaryOperation.MAXIMUM


class Minimum(NamedBinary, name="minimum"):
    """`elementwise_binary` with the operation `minimum`."""

    fixed = BinaryOperation.MINIMUM


class Prelu(Elementwise, name="prelu"):
    """`input`, times `alpha` where it is negative. They broadcast against each other."""

    input: Operand
    alpha: Operand

    def infer(self) -> TensorType:
        return self.computed(broadcast(self.input.shape, self.alpha.shape), self.input, self.alpha)


def broadcast(*shapes: Shape) -> Shape:
    """As in numpy. An open size is never taken to be 1: it must equal what it meets."""
    if all(shape == shapes[0] for shape in shapes):
        return tuple(shapes[0]) if shapes else ()
    message = f"the shapes {' and '.join(map(str, shapes))} do not broadcast"
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    met = ([size for size in sizes if size != 1] or [1] for sizes in axes)
    return tuple(reduce(partial(unified, message=message), sizes) for sizes in met)[::-1]
