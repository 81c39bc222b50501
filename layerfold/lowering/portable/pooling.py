import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from layerfold.dialect import Pooling
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.expressions import INDEX, Expr, constant, where
from layerfold.lowering.emit.quantization import (
    centered,
    from_real,
    saturate,
    to_real,
    weighted_sum,
)
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, element, elementwise, position
from layerfold.lowering.portable.reduction import sum_dtype
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.portable.window import cells, covered
from layerfold.numerics.pooling import average_multipliers, cell_counts, divisors, every_count
from layerfold.numerics.quantization import linear
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array, DType


@lower_op.register
def pooling(op: Pooling, x: Tensor) -> Tensor:
    return {"max": _maximum, "average": _average, "l2": _l2}[op.function](op, x)


def _windows(op: Pooling, x: Tensor, fill: float) -> tuple[Loops, Access]:
    loops = Loops(op.result.shape, op.size)
    n, *pixel, c = loops.outer
    return loops, Access(covered(x, op.window, fill), (n, *cells(op.window, pixel, loops.inner), c))


def _by_window(table: Array) -> Tensor:
    """A number for each window, or just one if they are all the same."""
    return Tensor.constant(table.flat[0] if (table == table.flat[0]).all() else table)


def cells_in_window(op: Pooling, corner: Sequence[Expr], with_padding: bool) -> Expr:
    """`cell_counts` for one window, which has its first tap at `corner`."""
    count = constant(1, INDEX)
    for axis, first in zip(op.window, corner, strict=True):
        low, high = (-axis.before, axis.extent + axis.after) if with_padding else (0, axis.extent)
        count *= ((first + axis.size).minimum(high) - first.maximum(low)).maximum(0)
    return count


def _counts(op: Pooling, with_padding: bool, least: int, dtype: DType) -> Tensor:
    """The cells of each window."""
    if not is_open(op.image[1:-1]):
        return _by_window(np.maximum(cell_counts(op, with_padding), least).astype(dtype))

    def count() -> Expr:
        corner = [position(i) * axis.stride - axis.before for i, axis in enumerate(op.window)]
        return cells_in_window(op, corner, with_padding).maximum(least).to(INT32).to(dtype)

    return Loops((*op.result.shape[1:-1], 1)).map(count, dtype=dtype)


def _maximum(op: Pooling, x: Tensor) -> Tensor:
    loops, seen = _windows(op, x, start := lowest(op))
    return from_peaks(op, loops.fold(Expr.maximum, seen, dtype=x.dtype, start=start))


def lowest(op: Pooling) -> float:
    return op.input.type.limits[0] if op.input.type.quantization else -math.inf


def from_peaks(op: Pooling, peaks: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type

    def finish(peak: Expr, count: Expr) -> Expr:
        peak = where(count > 0, centered(peak, source), 0)
        if not result.quantization:
            return peak
        return saturate(weighted_sum(linear(result, source), peak), result)

    counts = _counts(op, False, 0, INT32)
    return elementwise(finish, peaks, counts, dtype=result.dtype)


def _average(op: Pooling, x: Tensor) -> Tensor:
    source = op.input.type
    dtype = sum_dtype(source, math.prod(op.size))
    loops, seen = _windows(op, x, source.zero_point)
    return from_sums(op, loops.sum(lambda code: centered(code, source), seen, dtype=dtype))


def from_sums(op: Pooling, sums: Tensor) -> Tensor:
    result = op.result.type
    if not result.quantization:
        counts = _counts(op, op.count_padding, 1, FLOAT32)
        return elementwise(lambda total, count: total / count, sums, counts, dtype=FLOAT32)

    def finish(total: Expr, multiplier: Expr, shift: Expr, half: Expr) -> Expr:
        return saturate((total.to(INT64) * multiplier + half) >> shift, result)

    if is_open(op.image[1:-1]):
        by_count = list(map(Tensor.constant, average_multipliers(op, every_count(op))))

        def looked_up(total: Expr, count: Expr) -> Expr:
            multiplier, shift = (element(table, count - 1) for table in by_count)
            return finish(total, multiplier, shift, 1 << shift - 1)

        counts = _counts(op, op.count_padding, 1, INT32)
        return elementwise(looked_up, sums, counts, dtype=result.dtype)
    multipliers, shifts = average_multipliers(op, divisors(op))
    tables = map(_by_window, (multipliers, shifts, 1 << (shifts - 1)))
    return elementwise(finish, sums, *tables, dtype=result.dtype)


def _l2(op: Pooling, x: Tensor) -> Tensor:
    loops, seen = _windows(op, x, op.input.type.zero_point)
    return from_squares(op, loops.sum(partial(square, op), seen, dtype=FLOAT32))


def square(op: Pooling, element: Expr) -> Expr:
    real = to_real(element, op.input.type)
    return real * real


def from_squares(op: Pooling, sums: Tensor) -> Tensor:
    result = op.result.type

    def finish(total: Expr, count: Expr) -> Expr:
        return from_real((total / count).apply("math.sqrt"), result)

    counts = _counts(op, op.count_padding, 1, FLOAT32)
    return elementwise(finish, sums, counts, dtype=result.dtype)
