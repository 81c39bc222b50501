"""Rules that fold batch norms, and constant multiplies and adds, into weights and biases.

Only floats fold: between quantized layers, each rounding is part of the answer.
"""

from typing import NamedTuple

import numpy as np

from layerfold.dialect import (
    Activation,
    Arithmetic,
    BatchNormalization,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    FullyConnected,
    MultiplyAccumulate,
    Op,
    Permutation,
    Reshape,
    Spatial,
    Value,
    constant_value,
    rule,
)
from layerfold.numerics.halves import LEAST_NARROWED, narrowest
from layerfold.numerics.quantization import to_real
from layerfold.passes.matching import own_constant, sole
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array, DType


class _Affine(NamedTuple):
    """`x * scale + offset`, where the two arrays broadcast against `x`."""

    x: Value
    scale: Array
    offset: Array

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """The scale and the offset for each index of `axis`, if they vary along no other."""
        rank, size = self.x.rank, self.x.shape[axis]
        for array in self.scale, self.offset:
            shape = (1,) * (rank - array.ndim) + array.shape
            if shape[axis] != array.size:
                return None
        return np.resize(self.scale, size), np.resize(self.offset, size)


def _numbers(value: Value) -> Array | None:
    data = constant_value(value)
    return None if data is None else to_real(data, value.type).astype(np.float64)


@np.errstate(all="ignore")
def _as_affine(op: Op | None) -> _Affine | None:
    if not isinstance(op, Activation | Arithmetic | BatchNormalization):
        return None
    if not op.result.type.is_float or not op.result.type.size:
        return None
    if isinstance(op, Activation):
        linear = op.function == "linear"
        return _Affine(op.input, np.array(op.alpha), np.array(op.offset)) if linear else None
    if isinstance(op, BatchNormalization):
        return _normalizing(op)
    return _arithmetic(op)


def _normalizing(op: BatchNormalization) -> _Affine | None:
    known = [array for x in op.operands[1:] if (array := _numbers(x)) is not None]
    if len(known) < 4:
        return None
    shape = op.laid_out((*[1] * (op.input.rank - 1), -1))
    mean, variance, beta, gamma = (array.reshape(shape) for array in known)
    scale = gamma / np.sqrt(variance + op.epsilon)
    return _Affine(op.input, scale, beta - mean * scale)


def _arithmetic(op: Arithmetic) -> _Affine | None:
    on_left = constant_value(op.right) is not None
    x, other = (op.left, op.right) if on_left else (op.right, op.left)
    # A constant with more elements than any axis of `x` is not worth reading.
    if other.type.is_open or x.shape != op.result.shape:
        return None
    if other.type.size > max((size for size in x.shape if not is_open(size)), default=1):
        return None
    if (c := _numbers(other)) is None:
        return None
    one, zero = np.ones(()), np.zeros(())
    forms = {"add": (one, c), "mul": (c, zero), "sub": (one, -c) if on_left else (-one, c)}
    forms |= {"div": (1 / c, zero)} if on_left else {}
    return _Affine(x, *forms[op.kind]) if op.kind in forms else None


def _stored(exact: Array, dtype: DType, axis: int) -> Array | None:
    """`exact` as `dtype`, unless it overflows, or some channel along `axis` underflows."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype)
        error = np.abs(rounded.astype(np.float64) - exact)
    others = tuple(each for each in range(exact.ndim) if each != axis)
    allowed = float(np.spacing(np.ones((), dtype))) * np.abs(exact).max(others)
    return rounded if np.isfinite(error).all() and (error.max(others) <= allowed).all() else None


def _fits_halves(weights: Array) -> bool:
    return weights.nbytes >= LEAST_NARROWED and narrowest(weights) != weights.dtype


def _scaled_weights(op: MultiplyAccumulate, scale: Array, axis: int) -> Value | None:
    if (scale == 1).all():
        return op.weights
    if (weights := own_constant(op.weights)) is None or not op.weights.type.is_float:
        return None
    if isinstance(op, FullyConnected) and _fits_halves(weights):
        return None  # A multiply costs less than reading weights of twice the size.
    factors = scale.reshape(-1, *[1] * (weights.ndim - axis - 1))
    with np.errstate(all="ignore"):
        data = _stored(weights.astype(np.float64) * factors, weights.dtype, op.channel_axis)
    return None if data is None else op.network.constant(data, name=op.name)


def _channel_axis(op: MultiplyAccumulate) -> int:
    """Of its input and of its result."""
    return 1 if isinstance(op, Spatial) and op.channels_first else op.result.rank - 1


@rule
def identity_affine(op: Activation | Arithmetic | BatchNormalization) -> Value | None:
    """x * 1 + 0 -> x."""
    affine = _as_affine(op)
    return affine.x if affine and (affine.scale == 1).all() and not affine.offset.any() else None


@rule
def affine_into_weights(op: Activation | Arithmetic | BatchNormalization) -> Value | None:
    """(x . w + b) * s + t -> x . (w * s) + (b * s + t), even across a transpose or a reshape."""
    if not (affine := _as_affine(op)):
        return None
    between = sole(affine.x, Permutation) or sole(affine.x, Reshape)
    if not (layer := sole(between.input if between else affine.x, MultiplyAccumulate)):
        return None
    axis = between.destination(_channel_axis(layer)) if between else _channel_axis(layer)
    if axis is None:
        return None
    old = _numbers(layer.bias) if layer.bias else np.zeros(())
    if not (found := affine.along(axis)) or old is None:
        return None
    (scale, offset), network = found, op.network
    with np.errstate(all="ignore"):
        data = (old * scale + offset).astype((layer.bias or layer.result).type.dtype)
    weights = np.isfinite(data).all() and _scaled_weights(layer, scale, layer.channel_axis)
    if not weights:
        return None
    bias = network.constant(data, name=layer.name) if data.any() else None
    y = network.rebuild(layer, weights=weights, bias=bias).result
    return network.rebuild(between, [y]).result if between else y


@rule
def scale_into_next_weights(op: MultiplyAccumulate) -> Value | None:
    """(x * s) . w -> x . (s * w)."""
    affine = _as_affine(sole(op.input, Op))
    if not affine or affine.offset.any() or not (found := affine.along(_channel_axis(op))):
        return None
    scale = found[0]
    if (scale == scale[0]).all():
        scale, axis = scale[:1], 0
    elif isinstance(op, DepthwiseConvolution2d):
        scale, axis = np.repeat(scale, op.weights.shape[3] // scale.size), 3
    elif isinstance(op, FullyConnected):
        axis = 1 - op.channel_axis
    elif isinstance(op, Convolution2d) and op.groups > 1:
        return None
    else:
        axis = 3 if isinstance(op, Convolution3d) else _channel_axis(op)
    weights = _scaled_weights(op, scale, axis)
    return weights and op.network.rebuild(op, input=affine.x, weights=weights).result


RULES = (identity_affine, affine_into_weights, scale_into_next_weights)
