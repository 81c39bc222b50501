"""Layers that scale values by a statistic of their neighbours."""

import math

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import TensorType, require


class Softmax(Op, name="softmax"):
    """`e^(beta * x)`, divided by its sum along `axis`."""

    input: Operand
    axis: int = -1
    beta: float = 1.0

    def infer(self) -> TensorType:
        self.input.type.normalize(self.axis)
        require(0 <= self.beta < math.inf, "beta must be finite and not negative")
        return self.computed(self.input.shape, self.input)
