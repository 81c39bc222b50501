import numpy as np

from layerfold.dialect import CumulativeSum, Reduction
from layerfold.numerics.quantization import centered, from_real, saturate, to_real
from layerfold.numerics.reduction import rescaling
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def reduction(op: Reduction, x: Array) -> Array:
    source, result = op.input.type, op.result.type
    if result.is_float or (result.quantization and op.kind == "prod"):
        real = to_real(x, source).astype(np.float64)
        return from_real(getattr(np, op.kind)(real, op.reduced, keepdims=op.keep_dims), result)
    fold = getattr(np, "sum" if op.kind == "mean" else op.kind)
    folded = fold(centered(x, source), op.reduced, keepdims=op.keep_dims)
    if result.quantization:
        return saturate(rescaling(op)(folded), result)
    if op.kind == "mean":
        folded = (folded - np.fmod(folded, op.count)) // op.count
    return np.asarray(folded).astype(result.dtype)


@compute.register
def cumulative_sum(op: CumulativeSum, x: Array) -> Array:
    x = np.moveaxis(x, op.axis, 0)[:: -1 if op.reverse else 1]
    sums = np.cumsum(x, 0, np.float64 if op.result.type.is_float else x.dtype)
    if op.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[:: -1 if op.reverse else 1], 0, op.axis)
