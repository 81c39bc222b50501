"""Subscripts as sums of variables with known ranges, so that most reshapes cost no division."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir

from layerfold.lowering.emit.expressions import Expr, as_index
from layerfold.support.signature import Shape


@dataclass(frozen=True)
class Subscript:
    """`offset` plus each variable, which is below its extent and not negative, times its factor."""

    terms: tuple[tuple[Expr, int, int], ...] = ()
    offset: int = 0

    @classmethod
    def variable(cls, index: Expr | int, extent: int) -> "Subscript":
        if isinstance(index, int):
            return cls(offset=index)
        return cls(((index, extent, 1),) if extent > 1 else ())

    def __add__(self, other: "Subscript | int") -> "Subscript":
        if isinstance(other, int):
            return Subscript(self.terms, self.offset + other)
        return Subscript(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> "Subscript":
        terms = tuple((x, extent, own * factor) for x, extent, own in self.terms if factor)
        return Subscript(terms, self.offset * factor)

    @property
    def bounds(self) -> tuple[int, int]:
        ends = [(extent - 1) * factor for _, extent, factor in self.terms]
        low, high = (sum(pick(end, 0) for end in ends) for pick in (min, max))
        return self.offset + low, self.offset + high

    def emit(self) -> Expr:
        products = [x * factor for x, _, factor in self.terms]
        return sum(products[1:], products[0]) + self.offset if products else as_index(self.offset)

    def __divmod__(self, divisor: int) -> tuple["Subscript", "Subscript"]:
        """Of one that is not negative."""
        whole = tuple(
            (x, n, factor // divisor) for x, n, factor in self.terms if not factor % divisor
        )
        others = tuple(term for term in self.terms if term[2] % divisor)
        carry = Subscript(others, self.offset).bounds[0] // divisor
        quotient, rest = Subscript(whole, carry), Subscript(others, self.offset - carry * divisor)
        if (high := rest.bounds[1]) < divisor:
            return quotient, rest
        number = rest.emit()
        more = Subscript.variable(number // divisor, high // divisor + 1)
        return quotient + more, Subscript.variable(number % divisor, divisor)


def flattened(subscripts: Sequence[Subscript], shape: Shape) -> Subscript:
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return sum(map(Subscript.__mul__, subscripts, strides), Subscript())


def unflattened(place: Subscript, shape: Shape) -> list[Subscript]:
    subscripts: list[Subscript] = []
    for size in reversed(shape[1:]):
        place, last = divmod(place, size)
        subscripts.insert(0, last)
    return [place, *subscripts] if shape else []


def applied(expression: ir.AffineExpr, loops: Sequence[Subscript]) -> Subscript:
    """One result of an indexing map."""
    if isinstance(expression, ir.AffineDimExpr):
        return loops[int(expression.position)]
    if isinstance(expression, ir.AffineConstantExpr):
        return Subscript(offset=expression.value)
    left = applied(expression.lhs, loops)
    if isinstance(expression, ir.AffineAddExpr):
        return left + applied(expression.rhs, loops)
    if isinstance(expression, ir.AffineMulExpr):
        return left * int(expression.rhs.value)
    if isinstance(expression, ir.AffineCeilDivExpr):
        left += int(expression.rhs.value) - 1
    quotient, rest = divmod(left, int(expression.rhs.value))
    return rest if isinstance(expression, ir.AffineModExpr) else quotient
