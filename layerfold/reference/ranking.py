import numpy as np

from layerfold.dialect import ArgMinMax, TopK
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def arg_min_max(op: ArgMinMax, x: Array) -> Array:
    return np.asarray(x.argmax(op.axis) if op.function == "max" else x.argmin(op.axis))


def falling(x: Array) -> Array:
    """The indices that sort the last axis from NaN and the greatest down, ties in their order."""
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1])


@compute.register
def top_k(op: TopK, x: Array) -> tuple[Array, ...]:
    indices = falling(x)[..., : op.k]
    return np.take_along_axis(x, indices, -1), indices
