"""Checking open sizes in the host program, before any kernel counts on them."""

import math
from collections.abc import Iterable, Sequence

from layerfold.dialect import DefineSize
from layerfold.dialect.types import INT64
from layerfold.errors import InputError, run_time_fault
from layerfold.lowering.emit.builder import create
from layerfold.lowering.emit.expressions import INDEX, Expr, as_index
from layerfold.lowering.emit.sizes import host_names
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import element
from layerfold.support.constraints import Constraint
from layerfold.support.dimensions import Dim, parse
from layerfold.support.limits import MOST_ELEMENTS


def demand(condition: Expr, message: str) -> None:
    create("cf.assert", [condition.mlir], msg=run_time_fault(message, InputError))


def define(name: str, number: Expr, message: str) -> None:
    demand((number >= 0) & (number <= MOST_ELEMENTS), message)
    host_names()[name] = number.to(INDEX)


def define_size(op: DefineSize, x: Tensor) -> None:
    """The host waits for the number."""
    define(str(op.size), element(x, *[0] * len(x.shape)).to(INT64), op.out_of_range)


def check_ready(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Check those whose names are all known by now, and give the others."""
    known, waiting, limited = host_names().keys(), [], []
    for each in constraints:
        if not each.names <= known:
            waiting.append(each)
        elif each.is_limit:
            limited.append(each)
        else:
            gap = as_index(each.first - each.second)
            demand(gap.equals(0) if each.is_equation else gap >= 0, str(each))
    for each in _largest(limited):
        demand(_capped(each.second) <= MOST_ELEMENTS, str(each))
    return waiting


def _largest(limits: Sequence[Constraint]) -> list[Constraint]:
    """Of sizes that are multiples of one another, only the largest needs its check."""
    largest: dict[object, tuple[int, Constraint]] = {}
    for each in limits:
        assert isinstance(each.second, Dim)
        factor = math.gcd(*each.second.terms.values())
        if factor > largest.get(key := each.second // factor, (0, each))[0]:
            largest[key] = factor, each
    return [each for _, each in largest.values()]


def _capped(size: int) -> Expr:
    """The size or, if a product in it could overflow, more than the limit."""
    assert isinstance(size, Dim)
    worst, cap = as_index(0), 1 << 31
    for monomial in (each for each in size.terms if each[1:]):
        product = as_index(1)
        for atom in monomial:
            product = (product * as_index(parse(atom.text)).minimum(cap)).minimum(cap)
        worst = worst.maximum(product)
    return worst.maximum(size)
