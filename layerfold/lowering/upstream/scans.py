"""Running sums and sorting, each in a logarithmic number of passes over a whole tensor."""

import math
from collections.abc import Sequence

from layerfold.dialect import CumulativeSum, TopK, TruePlaces
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.expressions import FLOAT64, INDEX, Expr, Index, as_index, where
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, elementwise, position, sum_axes
from layerfold.lowering.portable.ranking import key
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.structured import turns
from layerfold.support.dimensions import is_open


def _bits(count: int) -> Index:
    """How many an index below `count` has."""
    if not is_open(count):
        return max(count - 1, 0).bit_length()
    return 64 - (as_index(count).maximum(1) - 1).to(INT64).apply("math.ctlz").to(INDEX)


def _earlier(x: Tensor, distance: Index, reverse: bool) -> Expr:
    """In a body, the element so far back along the middle axis of three, or zero."""
    here, last = position(1), x.shape[1] - 1
    there = here + distance if reverse else here - distance
    found = element(x, position(0), there.maximum(0).minimum(last), position(2))
    return where((there >= 0) & (there <= last), found, 0)


def running_sums(x: Tensor, reverse: bool = False) -> Tensor:
    """Along the middle axis of three. Each pass doubles the number of terms in a sum."""
    sums = [x]
    with turns(_bits(x.shape[1]), sums) as turn:
        before, distance = sums[0], 1 << turn
        sums[0] = elementwise(
            lambda own: own + _earlier(before, distance, reverse), before, dtype=x.dtype
        )
    return sums[0]


@lower_upstream.register
def cumulative_sum(op: CumulativeSum, x: Tensor) -> Tensor:
    axis, wide = op.input.type.normalize(op.axis), FLOAT64 if x.dtype == FLOAT32 else x.dtype
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    terms = elementwise(lambda term: term.to(wide), x.reshape(shape), dtype=wide)
    sums = running_sums(terms, op.reverse)

    def result() -> Expr:
        return _earlier(sums, int(op.exclusive), op.reverse).to(x.dtype)

    return Loops(shape).map(result, dtype=x.dtype).reshape(x.shape)


@lower_upstream.register
def true_places(op: TruePlaces, x: Tensor) -> Sequence[Tensor]:
    """Each place is found by a binary search in the running count."""
    if not (count := x.size):
        return Tensor.full((1,), INT64, 0), Tensor.full((), INT64, 0)
    flags = elementwise(lambda flag: (flag > 0).to(INT32), x.reshape((1, count, 1)), dtype=INT32)
    counts, bits = running_sums(flags), _bits(count)

    def place() -> Expr:
        wanted, found = position(0).to(INT32), [as_index(0)]

        def is_passed(index: Expr) -> Expr:
            return element(counts, 0, index.minimum(count - 1), 0) <= wanted

        with loop(0, bits, carrying=found) as turn:
            further = found[0] + (1 << as_index(bits) - 1 - turn)
            found[0] = where(is_passed(further - 1), further, found[0])
        return where(is_passed(found[0]), as_index(0), found[0]).to(INT64)

    total = sum_axes(lambda flag: flag, flags, [1], INT64).reshape(())
    return Loops((count,)).map(place, dtype=INT64).reshape(x.shape), total


def falling(x: Tensor) -> Tensor:
    """The indices that sort each row, by a bitonic network whose comparators all point one way.

    A comparator that reaches past the end then does nothing, so a row may have any length.
    """
    loops, count = Loops(x.shape), x.shape[1]
    order = [loops.map(lambda: position(1).to(INT32), dtype=INT32)]
    with turns(_bits(count), order) as level, turns(level + 1, order) as step:
        before, mask = order[0], where(step.equals(0), (2 << level) - 1, 1 << level - step)

        def exchanged(own: Expr) -> Expr:
            row, here = position(0), position(1)
            there = where(here ^ mask < count, here ^ mask, here)
            other = element(before, row, there)
            keys = [key(element(x, row, each)) for each in (own, other)]
            leads = (keys[0] > keys[1]) | (keys[0].equals(keys[1]) & (own < other))
            return where(leads ^ (there < here), own, other)

        order[0] = elementwise(exchanged, before, dtype=INT32)
    return order[0]


@lower_upstream.register
def top_k(op: TopK, x: Tensor) -> Sequence[Tensor]:
    rows = x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))
    indices = falling(rows).slice((0, 0), (rows.shape[0], op.k), (1, 1))
    values = elementwise(lambda index: element(rows, position(0), index), indices, dtype=x.dtype)
    return [each.reshape(op.results[0].shape) for each in (values, indices)]
