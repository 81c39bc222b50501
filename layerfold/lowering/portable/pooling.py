import math

import numpy as np

from layerfold.dialect import Pooling
from layerfold.dialect.types import FLOAT32, INT64
from layerfold.lowering.emit.expressions import Expr, where
from layerfold.lowering.emit.quantization import (
    centered,
    from_real,
    saturate,
    to_real,
    weighted_sum,
)
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, elementwise
from layerfold.lowering.portable.reduction import sum_dtype
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.portable.window import cells, covered
from layerfold.numerics.pooling import average_multipliers, cell_counts, divisors
from layerfold.numerics.quantization import linear
from layerfold.support.signature import Array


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


def _maximum(op: Pooling, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type
    lowest = source.limits[0] if source.quantization else -math.inf
    loops, seen = _windows(op, x, lowest)
    peaks = loops.fold(Expr.maximum, seen, dtype=x.dtype, start=lowest)

    def finish(peak: Expr, count: Expr) -> Expr:
        peak = where(count > 0, centered(peak, source), 0)
        if not result.quantization:
            return peak
        return saturate(weighted_sum(linear(result, source), peak), result)

    counts = _by_window(cell_counts(op, with_padding=False).astype(np.int32))
    return elementwise(finish, peaks, counts, dtype=result.dtype)


def _average(op: Pooling, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type
    dtype = sum_dtype(source, math.prod(op.size))
    loops, seen = _windows(op, x, source.zero_point)
    sums = loops.sum(lambda code: centered(code, source), seen, dtype=dtype)
    if not result.quantization:
        counts = _by_window(divisors(op).astype(np.float32))
        return elementwise(lambda total, count: total / count, sums, counts, dtype=FLOAT32)

    def finish(total: Expr, multiplier: Expr, shift: Expr, half: Expr) -> Expr:
        return saturate((total.to(INT64) * multiplier + half) >> shift, result)

    multipliers, shifts = average_multipliers(op)
    tables = map(_by_window, (multipliers, shifts, 1 << (shifts - 1)))
    return elementwise(finish, sums, *tables, dtype=result.dtype)


def _l2(op: Pooling, x: Tensor) -> Tensor:
    source, result = op.input.type, op.result.type

    def square(element: Expr) -> Expr:
        real = to_real(element, source)
        return real * real

    def finish(total: Expr, count: Expr) -> Expr:
        return from_real((total / count).apply("math.sqrt"), result)

    loops, seen = _windows(op, x, source.zero_point)
    sums = loops.sum(square, seen, dtype=FLOAT32)
    counts = _by_window(divisors(op).astype(np.float32))
    return elementwise(finish, sums, counts, dtype=result.dtype)
