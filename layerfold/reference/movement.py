import numpy as np

from layerfold.dialect import Concat, Pad, Permute, Reshape, Stack, Transpose
from layerfold.reference.interpreter import compute
from layerfold.reference.numerics import from_real
from layerfold.signature import Array


@compute.register
def reshape(op: Reshape, x: Array) -> Array:
    return x.reshape(op.shape)


@compute.register
def transpose(op: Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@compute.register
def permute(op: Permute, x: Array) -> Array:
    return np.moveaxis(x, range(x.ndim), op.mapping)


@compute.register
def concat(op: Concat, *inputs: Array) -> Array:
    return np.concatenate(inputs, op.axis)


@compute.register
def stack(op: Stack, *inputs: Array) -> Array:
    return np.stack(inputs, op.axis)


@compute.register
def pad(op: Pad, x: Array) -> Array:
    if not op.padding:
        return x
    if op.mode == "constant":
        return np.pad(x, op.padding, constant_values=from_real(op.value, op.result.type))
    return np.pad(x, op.padding, "reflect" if op.mode == "reflect" else "symmetric")
