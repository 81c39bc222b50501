"""Going over the blocks of keys that some queries see, and past those that a mask closes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, where
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.numerics.attention import CLOSED


def open_span(
    seen: tuple[Expr, Expr], mask: Callable[[Index], Buffer], rows: Index, lanes: int
) -> tuple[Expr, Expr]:
    """About the least part of `seen` outside which so many rows of a mask close every key."""
    (start, stop), found = seen, [seen[1], seen[0]]
    for run in chunks(stop - start, lanes):
        with run.loop(found) as offset:
            first, marks = start + offset, [constant(0, FLOAT32, run.size)]
            with loop(0, rows, carrying=marks) as row:
                marks[0] = where((mask(row) + first).load(run.size) <= CLOSED, marks[0], 1)
            is_open = marks[0].folded(Expr.__add__).scalars()[0] > 0
            found[:] = (
                where(is_open, found[0].minimum(first), found[0]),
                where(is_open, first + run.size, found[1]),
            )
    return found[0], found[0].maximum(found[1])


@contextmanager
def each_block(
    seen: tuple[Expr, Expr],
    opened: tuple[Expr, Expr] | None,
    lowest_peak: Callable[[], Expr],
    size: int,
) -> Iterator[tuple[Expr, Expr]]:
    """Gives the first key of each block, and their count.

    Those that are `opened` come first. The others count only for a query that has none of these.
    """
    with loop(0, 3 if opened else 1) as part:
        start, stop = seen
        if opened:
            is_first, is_before = as_index(part).equals(0), as_index(part).equals(1)
            start = where(is_first, opened[0], where(is_before, seen[0], opened[1]))
            stop = where(is_first, opened[1], where(is_before, opened[0], seen[1]))
            stop = where(is_first | (lowest_peak() <= CLOSED / 2), stop, start)
        with loop(start, stop, size) as first:
            yield as_index(first), (stop - first).minimum(size)
