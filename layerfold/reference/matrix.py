import numpy as np

from layerfold.dialect import BatchMatMul, FullyConnected, MultiplyAccumulate
from layerfold.numerics.quantization import accumulator_scales, centered, saturate
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


def factors(op: MultiplyAccumulate, x: Array, weights: Array) -> tuple[Array, Array]:
    """The input and the weights in float64, in which sums of products of codes are exact."""
    # The weights' zero points run along their output channels, which no layout moves.
    x, weights = centered(x, op.input.type), centered(weights, op.weights.type)
    return x.astype(np.float64), weights.astype(np.float64)


def finish(op: MultiplyAccumulate, sums: Array, bias: Array | None) -> Array:
    """Add the bias and, if the result is quantized, take the sums to its codes."""
    if op.gives_sums:
        return np.asarray(sums.astype(np.int64) + (0 if bias is None else bias)).astype(np.int32)
    if not op.result.type.quantization:
        return np.asarray(sums * op.weights.type.scales.ravel() + (0 if bias is None else bias))
    return _requantized(op, sums.astype(np.int64) + (0 if bias is None else bias))


def _requantized(op: MultiplyAccumulate | BatchMatMul, sums: Array) -> Array:
    return saturate(np.rint(sums.astype(np.float32) * accumulator_scales(op)), op.result.type)


@compute.register
def fully_connected(op: FullyConnected, x: Array, w: Array, bias: Array | None = None) -> Array:
    x, w = factors(op, x, w)
    return finish(op, x @ (w.T if op.transpose_weights else w), bias)


def _adjugate(x: Array) -> Array:
    cofactors = np.empty_like(x)
    for i, j in np.ndindex(x.shape[-2:]):
        cofactors[..., i, j] = (-1) ** (i + j) * np.linalg.det(
            np.delete(np.delete(x, i, -2), j, -1)
        )
    return cofactors.swapaxes(-1, -2)


@compute.register
def batch_mat_mul(op: BatchMatMul, *operands: Array) -> Array:
    result, matrices = op.result.type, []
    for x, (value, transposed, adjoint), perm in zip(operands, op.sides, op.perms, strict=False):
        x = centered(x, value.type).astype(np.float64 if result.is_float else np.int64)
        x = x.transpose(perm)
        x = np.moveaxis(x, -1, -3) if op.trailing else x
        matrices.append(_adjugate(x) if adjoint else x.swapaxes(-1, -2) if transposed else x)
    sums = matrices[0] @ matrices[1]
    sums = (np.moveaxis(sums, -3, -1) if op.trailing else sums).transpose(op.perms[2])
    return _requantized(op, sums) if result.quantization else sums
