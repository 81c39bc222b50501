import numpy as np

from layerfold.dialect import (
    BatchNormalization,
    Exponentiation,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    Normalization,
    Op,
    RmsNormalization,
    Slide,
    Softmax,
)
from layerfold.numerics.quantization import from_real, to_real
from layerfold.reference.interpreter import compute
from layerfold.reference.window import taps
from layerfold.support.signature import Array


def _reals(op: Op, *arrays: Array) -> list[Array]:
    pairs = zip(arrays, op.operands, strict=True)
    return [to_real(array, operand.type).astype(np.float64) for array, operand in pairs]


@compute.register
def exponentiation(op: Exponentiation, x: Array) -> Array:
    (x,) = _reals(op, x)
    exponents = (x - x.max(op.axis, keepdims=True)) * op.beta
    powers = np.exp(exponents)
    sums = powers.sum(op.axis, keepdims=True)
    real = powers / sums if isinstance(op, Softmax) else exponents - np.log(sums)
    return from_real(real, op.result.type)


@compute.register
def batch_normalization(op: BatchNormalization, *operands: Array) -> Array:
    x, mean, variance, beta, gamma = _reals(op, *operands)
    return from_real(gamma * (x - mean) / np.sqrt(variance + op.epsilon) + beta, op.result.type)


@compute.register
def instance_normalization(op: InstanceNormalization, x: Array) -> Array:
    (x,) = _reals(op, x)
    mean, variance = x.mean((1, 2), keepdims=True), x.var((1, 2), keepdims=True)
    real = op.gamma * (x - mean) / np.sqrt(variance + op.epsilon) + op.beta
    return from_real(real, op.result.type)


@compute.register
def layer_normalization(op: LayerNormalization, x: Array) -> Array:
    (x,) = _reals(op, x)
    mean, variance = x.mean(op.reduced, keepdims=True), x.var(op.reduced, keepdims=True)
    return from_real((x - mean) / np.sqrt(variance + op.epsilon), op.result.type)


@compute.register
def rms_normalization(op: RmsNormalization, x: Array) -> Array:
    (x,) = _reals(op, x)
    squares = np.square(x).mean(op.reduced, keepdims=True)
    return from_real(x / np.sqrt(squares + op.epsilon), op.result.type)


@compute.register
def l2_normalization(op: L2Normalization, x: Array) -> Array:
    (x,) = _reals(op, x)
    squares = np.square(x).sum(-1, keepdims=True)
    return from_real(x / np.sqrt(np.maximum(squares, op.epsilon)), op.result.type)


@compute.register
def normalization(op: Normalization, x: Array) -> Array:
    (x,) = _reals(op, x)
    across = op.neighbourhood == "across"
    radii = [op.size // 2 * each for each in (not across, not across, across)]
    window = [
        Slide(n, 2 * r + 1, before=r, after=r) for n, r in zip(x.shape[1:], radii, strict=True)
    ]

    def around(cells: Array) -> Array:
        return np.asarray(sum(seen for _, seen in taps(cells[..., None], window, 0)))[..., 0]

    if op.method == "local_contrast":
        x = x - around(x) / around(np.ones_like(x))
    return from_real(x / (op.k + op.alpha * around(x * x)) ** op.beta, op.result.type)
