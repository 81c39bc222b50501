"""What is known of an index from the arithmetic that made it, so that wide loads can be proved."""

import math
from functools import cache
from typing import NamedTuple

from iree.compiler import ir

from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index
from layerfold.support.dimensions import Dim


class Congruence(NamedTuple):
    """An index is `constant` plus a variable part, which is a multiple of `multiple`."""

    multiple: int
    constant: int

    @property
    def divisor(self) -> int:
        return math.gcd(self.multiple, self.constant)


_CHOICES = "arith.minsi", "arith.maxsi", "arith.select"


class Addresses:
    """For the indices of one function."""

    def __init__(self) -> None:
        self._known, self._part = cache(self._congruence), cache(self._variable_part)

    def congruence(self, index: Index) -> Congruence:
        index = as_index(index) if isinstance(index, Dim) else index
        return self._known(index.mlir) if isinstance(index, Expr) else Congruence(0, index)

    def variable_part(self, index: Index, divisor: int) -> Index:
        """Over a power of two that divides it. Indices that differ by constants share theirs."""
        index = as_index(index) if isinstance(index, Dim) else index
        return self._part(index.mlir, divisor) if isinstance(index, Expr) else 0

    def _congruence(self, index: ir.Value) -> Congruence:
        name, operands = _making(index)
        if name == "arith.constant":
            return Congruence(0, index.owner.attributes["value"].value)
        if name not in ("arith.addi", "arith.subi", "arith.muli", *_CHOICES):
            return Congruence(1, 0)
        a, b = map(self._known, operands[-2:])
        if name in _CHOICES:
            return Congruence(math.gcd(a.divisor, b.divisor) or 1, 0)
        if name != "arith.muli":
            sign = 1 if name == "arith.addi" else -1
            return Congruence(math.gcd(a.multiple, b.multiple), a.constant + sign * b.constant)
        if a.multiple and b.multiple:
            return Congruence(a.divisor * b.divisor, 0)
        multiple = abs(a.multiple * b.constant + b.multiple * a.constant)
        return Congruence(multiple, a.constant * b.constant)

    def _variable_part(self, index: ir.Value, divisor: int) -> Index:
        """It is computed where `index` is, and so outside the loops that that is outside."""
        if not self._known(index).multiple:
            return 0
        name, operands = _making(index)
        if name in ("arith.addi", "arith.subi"):
            a, b = (self._part(each, divisor) for each in operands)
            with ir.InsertionPoint.after(index.owner):
                return a - b if name == "arith.subi" else _sum(a, b)
        if name == "arith.muli" and not all(self._known(each).multiple for each in operands):
            fixed, varying = sorted(operands, key=lambda each: self._known(each).multiple)
            common = math.gcd(factor := self._known(fixed).constant, divisor)
            part = self._part(varying, divisor // common)
            with ir.InsertionPoint.after(index.owner):
                return part * (factor // common)
        if divisor == 1:
            return Expr(index, INDEX)
        with ir.InsertionPoint.after(index.owner):
            return Expr(index, INDEX) >> divisor.bit_length() - 1


def _sum(a: Index, b: Index) -> Index:
    return a + b if isinstance(a, Expr) else b + a


def _making(index: ir.Value) -> tuple[str, list[ir.Value]]:
    if not isinstance(index, ir.OpResult):
        return "", []
    return index.owner.operation.name, list(index.owner.operands)
