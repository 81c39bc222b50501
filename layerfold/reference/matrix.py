import numpy as np

from layerfold.dialect import FullyConnected, MultiplyAccumulate
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import accumulator_scales, centered, saturate
from layerfold.signature import Array


def factors(op: MultiplyAccumulate, x: Array, weights: Array) -> tuple[Array, Array]:
    """The input and the weights in float64, in which sums of 8-bit products are exact."""
    x, weights = centered(x, op.input.type), centered(weights, op.weights.type)
    return x.astype(np.float64), weights.astype(np.float64)


def finish(op: MultiplyAccumulate, sums: Array, bias: Array | None) -> Array:
    """Add the bias and, if the result is quantized, take the int32 sums to its codes."""
    if bias is not None:
        sums = sums + bias
    if not op.result.type.quantization:
        return sums
    sums = sums.astype(np.int64).astype(np.int32)
    return saturate(np.rint(sums.astype(np.float32) * accumulator_scales(op)), op.result.type)


@compute.register
def fully_connected(op: FullyConnected, x: Array, w: Array, bias: Array | None = None) -> Array:
    x, w = factors(op, x, w)
    return finish(op, x @ w.T, bias)
