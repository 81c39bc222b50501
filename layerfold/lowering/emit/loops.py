"""Loops and branches in the code being emitted."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import cast

from layerfold.lowering.emit.builder import create, inside
from layerfold.lowering.emit.expressions import (
    FLOAT64,
    INDEX,
    Expr,
    Index,
    as_index,
    element_type,
    lesser,
)
from layerfold.support.dimensions import Dim, is_open, typical
from layerfold.support.integers import ceil_div

SHORT_SUM = 144
"""The most terms that a float32 accumulator takes in turn. Each may lose 6e-8 of the sum."""
# How many partial sums make one of the next level.
_FAN_IN = 8


@contextmanager
def loop(
    start: Index, stop: Index, step: int = 1, carrying: list[Expr] | None = None
) -> Iterator[Index]:
    """Like `for index in range(start, stop, step)`. One known to run once is no loop at all.

    The list `carrying` holds the loop's variables: assign to its items in the body, and it has
    their final values afterwards.
    """
    is_fixed = isinstance(start, int) and isinstance(stop, int) and not is_open(step)
    if is_fixed and len(range(cast(int, start), cast(int, stop), step)) == 1:
        yield start
        return
    carried = [] if carrying is None else carrying
    initial, types = list(carried), [each.mlir.type for each in carried]
    operands = [each.mlir for each in (*map(as_index, (start, stop, step)), *carried)]
    operation = create("scf.for", operands, types, regions=1)

    def rebind(values: list[object]) -> None:
        carried[:] = [Expr(v, old.dtype, old.lanes) for v, old in zip(values, initial, strict=True)]

    with inside(operation, element_type(INDEX), *types) as (index, *variables):
        rebind(variables)
        yield Expr(index, INDEX)
        create("scf.yield", [each.mlir for each in carried])
    rebind(list(operation.results))


@contextmanager
def summing(
    start: Index,
    stop: Index,
    sums: list[Expr],
    terms: float = 1,
    step: int = 1,
    turns: int | None = None,
    fan_in: int = _FAN_IN,
) -> Iterator[Index]:
    """A loop, each turn of which adds `terms` terms to `sums`. Its error does not grow with it.

    A long one is cut into blocks that start from zero, and those into groups, as in pairwise
    summation. Loops within a turn must be written with this too. If the bounds are not known,
    `turns` is the most that there can be.
    """
    if is_open((start, stop, terms)):
        with _summing_openly(start, stop, sums, terms, step) as index:
            yield index
        return
    if turns is None:
        assert isinstance(start, int)
        assert isinstance(stop, int)
        turns = len(range(start, stop, step))
    block = SHORT_SUM
    while block * fan_in < turns * terms:
        block *= fan_in
    if sums[0].dtype.kind != "f" or turns * terms <= SHORT_SUM or terms > block:
        with loop(start, stop, step, sums) as index:
            yield index
        return
    size = ceil_div(turns, ceil_div(turns, int(block // terms)))
    with loop(start, stop, size * step, sums) as first:
        totals, end = list(sums), first + size * step
        sums[:] = [each.like(0) for each in totals]
        is_whole = isinstance(start, int) and isinstance(stop, int) and turns % size == 0
        end = end if is_whole else lesser(end, stop)
        with summing(first, end, sums, terms, step, size, fan_in) as index:
            yield index
        sums[:] = map(Expr.__add__, totals, sums)


@contextmanager
def _summing_openly(
    start: Index, stop: Index, sums: list[Expr], terms: float, step: int
) -> Iterator[Index]:
    """No number of levels would do for every length, so the blocks are added up in float64."""
    dtype = sums[0].dtype
    if dtype.kind != "f" or not terms or (isinstance(stop, int) and stop == 1):
        with loop(start, stop, step, sums) as index:
            yield index
        return
    span = step * (1 if is_open(terms) else max(int(SHORT_SUM // terms), 1))
    totals = [each.to(FLOAT64) for each in sums]
    with loop(start, stop, span, totals) as first:
        sums[:] = [each.like(0) for each in sums]
        with loop(first, lesser(first + span, stop), step, sums) as index:
            yield index
        totals[:] = [total + each.to(FLOAT64) for total, each in zip(totals, sums, strict=True)]
    sums[:] = [each.to(dtype) for each in totals]


def branch(condition: Expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    operation = create("scf.if", [condition.mlir], regions=2)
    for region, body in enumerate((then, otherwise)):
        with inside(operation, region=region):
            body()
            create("scf.yield")


@contextmanager
def when(condition: Expr) -> Iterator[None]:
    """Like `if condition`."""
    with inside(create("scf.if", [condition.mlir], regions=2)):
        yield
        create("scf.yield")


@dataclass(frozen=True, kw_only=True)
class Pieces:
    """`count` pieces of `size` items each, from item `first` on. One loop body serves them all."""

    first: int
    count: int
    size: int

    def loop(self, carrying: list[Expr] | None = None) -> AbstractContextManager[Index]:
        """Over the first item of each piece."""
        return loop(self.first, self.first + self.count * self.size, self.size, carrying)

    def summing(self, sums: list[Expr], terms: int) -> AbstractContextManager[Index]:
        """The same loop, as a part of a sum of `terms` in all."""
        stop = self.first + self.count * self.size
        if is_open(self.count) and self.first != 0:  # One of the few pieces at the end.
            return self.loop(sums)
        each = typical(terms) / typical(self.count) if self.count != 1 else 1
        return summing(self.first, stop, sums, each, self.size)


def chunks(total: Index, size: int) -> list[Pieces]:
    """Pieces of `size`, then one for what remains; or ever smaller ones, if that is open."""
    if isinstance(total, Expr | Dim):
        return _descending(total, [size >> shift for shift in range(0, size.bit_length(), 2)])
    whole, rest = divmod(total, size)
    both = Pieces(first=0, count=whole, size=size), Pieces(first=whole * size, count=1, size=rest)
    return [each for each in both if each.count * each.size]


def balanced(total: Index, largest: int) -> list[Pieces]:
    """As few pieces as `chunks` gives, but differing in size by at most one."""
    if isinstance(total, Expr | Dim):
        return _descending(total, [largest, ceil_div(largest, 3)])
    count = ceil_div(total, largest)
    size, longer = divmod(total, count)
    long = Pieces(first=0, count=longer, size=size + 1)
    short = Pieces(first=longer * (size + 1), count=count - longer, size=size)
    return [each for each in (long, short) if each.count]


def _descending(total: Index, sizes: list[int]) -> list[Pieces]:
    """As many pieces of each size as what is left of `total` has, and then single items."""
    pieces, rest = list[Pieces](), cast(int, total)  # An Expr has the same arithmetic.
    for size in dict.fromkeys([*sizes, 1]):
        pieces.append(
            Pieces(first=cast(int, total) - rest if pieces else 0, count=rest // size, size=size)
        )
        rest = rest % size
    return [each for each in pieces if not isinstance(each.count, int) or each.count]


@dataclass(frozen=True, kw_only=True)
class _Overlapping(Pieces):
    total: int

    def loop(self, carrying: list[Expr] | None = None) -> AbstractContextManager[Index]:
        return blocks(self.total, self.size)


def covering(total: int, width: int) -> list[Pieces]:
    """Pieces that may overlap, and so are all alike if `total` is a number."""
    if is_open(total):
        return chunks(total, width)
    return [
        _Overlapping(first=0, count=ceil_div(total, width), size=min(total, width), total=total)
    ]


def block_start(block: Index, total: int, width: int) -> Index:
    """A block's first item. The last overlaps the one before, so that one body serves all."""
    start, last = block * width, max(total - width, 0)
    return lesser(start, last) if last % width else start


@contextmanager
def blocks(total: int, width: int) -> Iterator[Index]:
    """Over the `block_start` of each."""
    with loop(0, ceil_div(total, width)) as block:
        yield block_start(block, total, width)
