"""An SVDF layer as one dispatch. Its models are so small that each dispatch counts."""

from layerfold.dialect import Svdf
from layerfold.dialect.types import FLOAT32, INT8, INT16, INT32
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, constant
from layerfold.lowering.emit.loops import chunks, loop, summing
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.recurrent import svdf_feature, svdf_output
from layerfold.support.signature import DType

_LANES = 16


def takes(op: Svdf) -> bool:
    return not op.is_open and op.input.type.dtype in (FLOAT32, INT8)


def run(op: Svdf, *operands: Tensor) -> list[Tensor]:
    (batch, depth), (filters, memory) = op.input.shape, op.time_weights.shape
    dtype, units = FLOAT32 if op.input.type.is_float else INT32, filters // op.rank
    dispatch = Dispatch(op.mnemonic)
    with dispatch.body(operands) as (x, state, features, time, *bias):
        y, kept = (dispatch.result(each.shape, each.type.dtype) for each in op.results)
        with loop(0, batch) as row, loop(0, units) as unit:
            total = [constant(0, dtype)]
            with summing(0, op.rank, total, memory) as part:
                place = unit * op.rank + part
                first, weights = (row * filters + place) * memory, time + place * memory
                zero = op.input.type.zero_point
                feature = _dot(x + row * depth, features + place * depth, depth, dtype, zero)
                for run in chunks(memory - 1, _LANES):
                    with run.loop() as at:
                        (kept + first + at).store((state + first + at + 1).load(run.size))
                kept[first + (memory - 1)] = newest = svdf_feature(op, feature)
                older = _dot(state + first + 1, weights, memory - 1, dtype)
                total[0] += older + newest.to(dtype) * weights[memory - 1].to(dtype)
            y[row * units + unit] = svdf_output(op, total[0], *(each[unit] for each in bias))
    return dispatch.call()


def _dot(x: Buffer, weights: Buffer, count: int, dtype: DType, zero: int = 0) -> Expr:
    sums = [constant(0, dtype, _LANES)]
    for run in chunks(count, _LANES):
        with run.summing(sums, count) as at:
            first = (x + at).load(run.size)
            first = first.to(INT16) - zero if zero else first
            product = first.to(dtype) * (weights + at).load(run.size).to(dtype)
            sums[0] += product.padded(_LANES, 0)
    return sums[0].sum()
