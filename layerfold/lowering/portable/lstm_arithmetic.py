"""What an LSTM computes for each unit, on scalars or on vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache

from layerfold.dialect import LstmCell
from layerfold.dialect.ops.recurrent import NORM_EPSILON
from layerfold.dialect.types import FLOAT32, INT16, INT32, INT64
from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.functions import sigmoid
from layerfold.lowering.emit.quantization import clamp
from layerfold.lowering.portable.recurrent import int16
from layerfold.numerics import fixed_point
from layerfold.numerics.fixed_point import ONE, high_product, inverse_root, shifted
from layerfold.numerics.recurrent import IntegerCell, IntegerGate
from layerfold.support.signature import Array, DType

Function = Callable[[Expr], Expr]
Table = Callable[[Array], Function]
"""Gives the function that looks an int16 up in an array, which begins with the least."""
Total = Callable[[Function], Expr]
"""The sum over the units of a function of a gate's sums."""

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "none": lambda x: x,
    "relu": lambda x: clamp(x, 0, float("inf")),
    "relu6": lambda x: clamp(x, 0, 6),
    "tanh": lambda x: x.apply("math.tanh"),
    "sigmoid": sigmoid,
}


class Arithmetic(ABC):
    """Products of the type `factor` are added up in `sum`. All else is in the type `wide`."""

    factor: DType
    sum: DType
    wide: DType
    statistic_count: int

    def __init__(self, op: LstmCell, table: Table) -> None:
        self.op, self.units = op, op.cell_state.shape[-1]

    @abstractmethod
    def summed(
        self, name: str, first: Expr, second: Expr, bias: Expr | None, *peeped: Expr
    ) -> Expr:
        """A gate's sum, from its two products and any peephole weights and cell state."""

    @abstractmethod
    def statistics(self, name: str, total: Total) -> Sequence[Expr]:
        """The scalars that normalize a gate's sums."""

    @abstractmethod
    def normalized(
        self, name: str, x: Expr, weight: Expr, bias: Expr, *statistics: Expr
    ) -> Expr: ...

    @abstractmethod
    def activated(self, name: str, total: Expr) -> Expr: ...

    @abstractmethod
    def cell(self, c: Expr, new: Expr, forget: Expr, admit: Expr | None = None) -> Expr: ...

    @abstractmethod
    def output(self, gate: Expr, c: Expr) -> Expr:
        """The output or, before a projection, the factors for that."""

    @abstractmethod
    def projected(self, total: Expr, *bias: Expr) -> Expr: ...


def arithmetic_of(op: LstmCell) -> type[Arithmetic]:
    return _Integers if op.is_integer else _Floats


def _beside(x: Expr, scalar: Expr) -> Expr:
    return scalar if x.lanes is None else scalar.splat(x.lanes)


def clipped(x: Expr, limit: float) -> Expr:
    return clamp(x, -limit, limit) if limit else x


class _Floats(Arithmetic):
    factor = sum = wide = FLOAT32
    statistic_count = 2

    def summed(
        self, name: str, first: Expr, second: Expr, bias: Expr | None, *peeped: Expr
    ) -> Expr:
        weights = self.op.gate(name)
        total = first * weights.input.type.scale + second * weights.recurrent.type.scale
        if weights.peephole:
            total += peeped[0] * weights.peephole.type.scale * peeped[1]
        return total if bias is None else total + bias

    def statistics(self, name: str, total: Total) -> Sequence[Expr]:
        mean = total(lambda x: x) / self.units

        def offset(x: Expr) -> Expr:
            return x - _beside(x, mean)

        mean += total(offset) / self.units  # Exact, if the sums are all equal.
        variance = total(lambda x: offset(x) * offset(x)) / self.units
        return mean, (variance + NORM_EPSILON).apply("math.rsqrt")

    def normalized(self, name: str, x: Expr, weight: Expr, bias: Expr, *statistics: Expr) -> Expr:
        mean, scale = statistics
        return (x - _beside(x, mean)) * _beside(x, scale) * weight + bias

    def activated(self, name: str, total: Expr) -> Expr:
        return _ACTIVATIONS[self.op.activation if name == "cell" else "sigmoid"](total)

    def cell(self, c: Expr, new: Expr, forget: Expr, admit: Expr | None = None) -> Expr:
        admit = 1 - forget if admit is None else admit
        return clipped(forget * c + admit * new, self.op.cell_clip)

    def output(self, gate: Expr, c: Expr) -> Expr:
        return gate * self.activated("cell", c)

    def projected(self, total: Expr, *bias: Expr) -> Expr:
        assert self.op.projection_weights
        scale = self.op.projection_weights.type.scale
        return clipped(sum(bias, total * scale), self.op.projection_clip)


class _Integers(Arithmetic):
    factor, sum, wide = INT16, INT32, INT64
    statistic_count = 3

    def __init__(self, op: LstmCell, table: Table) -> None:
        super().__init__(op, table)
        self.fixed = IntegerCell.of(op)
        self.sigmoid = table(fixed_point.sigmoid_table())
        self.tanh = cache(lambda bits: table(fixed_point.tanh_table(bits)))

    def summed(
        self, name: str, first: Expr, second: Expr, bias: Expr | None, *peeped: Expr
    ) -> Expr:
        fixed = IntegerGate.of(self.op, name)
        total = int16(fixed.input(first if bias is None else first + bias))
        total = int16(total + fixed.recurrent(second))
        return int16(total + fixed.peephole(peeped[0] * peeped[1])) if peeped else total

    def statistics(self, name: str, total: Total) -> Sequence[Expr]:
        fixed = IntegerGate.of(self.op, name)
        mean = (total(lambda x: x) * 1024).quotient(self.units)
        variance = (total(lambda x: x * x) * (2**20 // self.units) - mean * mean) >> 20
        return mean, *inverse_root(where(variance > 0, variance, fixed.least_variance))

    def normalized(self, name: str, x: Expr, weight: Expr, bias: Expr, *statistics: Expr) -> Expr:
        mean, factor, right = (_beside(x, each) for each in statistics)
        scaled = shifted(high_product(x * 1024 - mean, factor), right)
        return IntegerGate.of(self.op, name).norm(shifted(scaled * weight + bias, 10))

    def activated(self, name: str, total: Expr) -> Expr:
        return (self.tanh(3) if name == "cell" else self.sigmoid)(int16(total)).to(INT64)

    def cell(self, c: Expr, new: Expr, forget: Expr, admit: Expr | None = None) -> Expr:
        admit = ONE - forget if admit is None else admit
        c = shifted(forget * c, 15) + shifted(admit * new, 30 + self.op.cell_exponent)
        return clamp(c, *self.fixed.cell_limits)

    def output(self, gate: Expr, c: Expr) -> Expr:
        h = self.fixed.hidden(gate * self.tanh(15 + self.op.cell_exponent)(c).to(INT64))
        zero = self.op.hidden.zero_points[0]
        if self.op.projection_weights:
            return clamp(h - zero, -128, 127) + zero
        return clamp(h + zero, *self.fixed.output_limits)

    def projected(self, total: Expr, *bias: Expr) -> Expr:
        codes = self.fixed.projection(sum(bias, total)) + self.op.output_state.type.zero_point
        return clamp(codes, *self.fixed.output_limits)
