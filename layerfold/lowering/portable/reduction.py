import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from layerfold.dialect import CumulativeSum, Reduction, TensorType
from layerfold.dialect.types import FLOAT32, INT32, INT64
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import FLOAT64, Expr, constant
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.emit.quantization import (
    centered,
    from_real,
    saturate,
    to_real,
    weighted_sum,
)
from layerfold.lowering.emit.tensors import Tensor, stored
from layerfold.lowering.portable.generic import elementwise, fold_axes, sum_axes
from layerfold.lowering.portable.registry import Formula, lower_op
from layerfold.numerics.reduction import rescaling
from layerfold.support.dimensions import is_at_least
from layerfold.support.signature import DType

_LANES = 8
_STEPS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "max": Expr.maximum,
    "mean": Expr.__add__,
    "min": Expr.minimum,
    "prod": Expr.__mul__,
    "sum": Expr.__add__,
}


def sum_dtype(type: TensorType, count: int) -> DType:
    """What holds the sum of `count` elements, less their zero point."""
    if type.is_float:
        return FLOAT32
    return INT32 if is_at_least(2**31 - 1, type.span * count) else INT64


def _start(kind: str, dtype: DType) -> float:
    low, high = (
        (-math.inf, math.inf) if dtype == FLOAT32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return {"max": low, "min": high, "prod": 1}.get(kind, 0)


class Folding(NamedTuple):
    """Totals of `dtype` begin as `start`, `combine` with each `term`, and then `finish`."""

    dtype: DType
    start: float
    term: Formula
    combine: Formula
    finish: Formula


def folding(op: Reduction) -> Folding:
    source, result = op.input.type, op.result.type
    in_float = result.is_float or (result.quantization and op.kind == "prod")
    dtype = FLOAT32 if in_float else sum_dtype(source, op.count)

    def term(element: Expr) -> Expr:
        return (to_real if in_float else centered)(element, source).to(dtype)

    def finish(total: Expr) -> Expr:
        if result.quantization and not in_float:
            return saturate(weighted_sum(rescaling(op), total), result)
        total = total.quotient(op.count) if op.kind == "mean" else total
        return from_real(total, result) if in_float else total.to(stored(source.dtype))

    return Folding(dtype, _start(op.kind, dtype), term, _STEPS[op.kind], finish)


@lower_op.register
def reduction(op: Reduction, x: Tensor) -> Tensor:
    dtype, start, term, combine, finish = folding(op)
    if op.kind in ("mean", "sum"):
        folded = sum_axes(term, x, op.reduced, dtype)
    else:
        folded = fold_axes(lambda kept, x: combine(kept, term(x)), x, op.reduced, dtype, start)
    return elementwise(finish, folded.reshape(op.result.shape), dtype=op.result.type.dtype)


@lower_op.register
def cumulative_sum(op: CumulativeSum, x: Tensor) -> Tensor:
    """A vector of neighbours at a time. Floats are added up in float64."""
    axis, wide = op.input.type.normalize(op.axis), FLOAT64 if x.dtype == FLOAT32 else x.dtype
    count, after, dispatch = x.shape[axis], math.prod(x.shape[axis + 1 :]), Dispatch(op.mnemonic)
    with dispatch.body([x]) as (source,):
        result = dispatch.result(x.shape, x.dtype)
        with loop(0, math.prod(x.shape[:axis])) as row:
            for run in chunks(after, _LANES):
                with run.loop() as first:
                    total = [constant(0, wide, run.size)]
                    with loop(0, count, carrying=total) as step:
                        place = (count - 1) - step if op.reverse else step
                        offset, before = (row * count + place) * after + first, total[0]
                        total[0] += (source + offset).load(run.size).to(wide)
                        (result + offset).store((before if op.exclusive else total[0]).to(x.dtype))
    return dispatch.call()[0]
