import numpy as np

from layerfold.dialect import Reduction
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import FixedPoint, centered, from_real, product, saturate, to_real
from layerfold.signature import Array


def rescaling(op: Reduction) -> FixedPoint:
    """From the sum, maximum or minimum of centred codes to steps of the result."""
    return product(op.result.type, op.input.type.scale / (op.count if op.kind == "mean" else 1))


@compute.register
def reduction(op: Reduction, x: Array) -> Array:
    source, result = op.input.type, op.result.type
    if not result.quantization or op.kind == "prod":
        real = to_real(x, source).astype(np.float64)
        return from_real(getattr(np, op.kind)(real, op.reduced, keepdims=op.keep_dims), result)
    fold = getattr(np, "sum" if op.kind == "mean" else op.kind)
    folded = fold(centered(x, source), op.reduced, keepdims=op.keep_dims)
    return saturate(rescaling(op)(folded), result)
