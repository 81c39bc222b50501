from typing import Any

import numpy as np

from layerfold.dialect import (
    BatchMatMul,
    FullyConnected,
    Op,
    TensorType,
    Value,
    constant_value,
    require,
)
from layerfold.dialect.types import INT16, INT32, INT64
from layerfold.importers.armnn.flatbuffer import Tensor
from layerfold.importers.armnn.node import Node, converts, real, tensor_type
from layerfold.importers.refusals import supports
from layerfold.importers.values import reshaped
from layerfold.support.signature import Array


def has_stored_weights(node: Node) -> bool:
    """The file's flag cannot tell: each kind of layer changed over in a release of its own."""
    return len(node.layer.inputs) < 2


def weights_of(node: Node) -> Value:
    return node.constant("weights") if has_stored_weights(node) else node.input(1)


def accumulated(
    node: Node, kind: type[Op], x: Value, weights: Value, channel_axis: int, **fields: Any
) -> Value:
    """A multiply-accumulate. CpuRef does it in floats, and so do we where integers cannot."""
    type, result = weights.type, tensor_type(node.result())
    is_narrow = type.quantization and type.dtype.itemsize == 1 and type.axis in (None, channel_axis)
    bias = _bias(node) if node.fields["has_bias"] else None
    if x.type.is_float and result.dtype == x.type.dtype:
        weights = weights if is_narrow else node.encoded(weights)
        return node.compute(kind, x, weights, bias and real_bias(*bias), **fields)
    if x.type.quantization and result.quantization and is_narrow:
        codes = bias and _integer_bias(*bias, x.type, type)
        if codes or not bias:
            return node.compute(kind, x, weights, codes, **fields)
    operands = real(x), real(weights), bias and real(real_bias(*bias))
    return node.encoded(node.network.build(kind, *operands, **fields).result)


def _bias(node: Node) -> tuple[Value, Tensor]:
    if has_stored_weights(node):
        bias, tensor = node.constant("bias"), node.stored("bias")
    else:
        bias, tensor = node.input(2), node.source(2)
    return reshaped(bias, (bias.type.size,)), tensor


def _bias_scales(bias: Value, tensor: Tensor) -> Array:
    """To CpuRef, a scale of 0 is 1."""
    fits = len(tensor.scales) in (1, bias.type.size)
    require(fits, "its bias needs one scale, or one for each channel")
    return np.ones(1, np.float32) if tensor.scales.tolist() == [0] else tensor.scales


def real_bias(bias: Value, tensor: Tensor) -> Value:
    """As floats. Integers have scales of their own in `tensor`."""
    if bias.type.is_integer:
        return real(bias) * bias.network.constant(_bias_scales(bias, tensor))
    return bias if bias.type.is_float else real(bias)


def _integer_bias(bias: Value, tensor: Tensor, x: TensorType, weights: TensorType) -> Value | None:
    """In units of the input's scale times the weights', if its type can hold that."""
    scales, units = _bias_scales(bias, tensor), weights.scales.ravel().astype(float) * x.scale
    dtypes = (INT32, INT64) if x.dtype == INT16 else (INT32,)
    if bias.type.dtype not in dtypes or len(units) not in (1, bias.type.size):
        return None
    with np.errstate(all="ignore"):
        if np.allclose(ratios := scales / units, 1, rtol=1e-6, atol=0):
            return bias
        if (codes := constant_value(bias)) is None:
            return None
        codes = np.rint(codes * ratios)
    fits = (abs(codes) < bias.type.limits[1]).all()
    return bias.network.constant(codes.astype(bias.type.dtype)) if fits else None


@converts("FullyConnected")
def fully_connected(node: Node) -> Value:
    x, weights, is_transposed = node.input(0), weights_of(node), node.fields["transpose_weights"]
    require(weights.rank == 2 and weights.type.size, "its weights must be a matrix")
    depth = weights.shape[is_transposed]
    x = reshaped(x, (x.type.size // depth, depth))
    axis = int(not is_transposed)
    return accumulated(node, FullyConnected, x, weights, axis, transpose_weights=is_transposed)


@converts("BatchMatMul")
def batch_mat_mul(node: Node) -> Value:
    fields, (left, right) = dict(node.fields), node.pair
    is_alike = fields.pop("right_layout").endswith("c") == fields["layout"].endswith("c")
    supports(is_alike, "with the channels last in only one operand")
    has_adjoint = fields["adjoint_left"] or fields["adjoint_right"]
    if any(x.type.quantization and (has_adjoint or x.type.axis is not None) for x in (left, right)):
        return node.encoded(node.network.batch_mat_mul(real(left), real(right), **fields))
    return node.compute(BatchMatMul, left, right, **fields)
