import numpy as np

from layerfold.dialect import Softmax
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import from_real, to_real
from layerfold.signature import Array


@compute.register
def softmax(op: Softmax, x: Array) -> Array:
    real = to_real(x, op.input.type).astype(np.float64)
    powers = np.exp((real - real.max(op.axis, keepdims=True)) * op.beta)
    return from_real(powers / powers.sum(op.axis, keepdims=True), op.result.type)
