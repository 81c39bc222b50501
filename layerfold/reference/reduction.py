import numpy as np

from layerfold.dialect import Mean
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import centered, product, saturate
from layerfold.signature import Array


@compute.register
def mean(op: Mean, x: Array) -> Array:
    source, result = op.input.type, op.result.type
    if not result.quantization:
        return np.asarray(x.mean(op.reduced, np.float64, keepdims=op.keep_dims))
    sums = centered(x, source).sum(op.reduced, keepdims=op.keep_dims)
    return saturate(product(result, source.scale / op.count)(sums), result)
