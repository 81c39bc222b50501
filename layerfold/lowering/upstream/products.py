"""Convolutions and matrix products. Their named operations take signed factors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layerfold.dialect import (
    BatchMatMul,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    FullyConnected,
    constant_value,
)
from layerfold.dialect.axes import inverse
from layerfold.dialect.types import INT8, INT32, UINT8
from layerfold.lowering.emit.expressions import constant
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, elementwise
from layerfold.lowering.portable.matrix import Product, accumulator_dtype, center, finish
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.structured import named, padded, sliding, transposed
from layerfold.support.signature import Shape


class _Factor(NamedTuple):
    tensor: Tensor
    zero_point: int

    def reshape(self, shape: Shape) -> "_Factor":
        return self._replace(tensor=self.tensor.reshape(shape))


def _factor(op: Product, place: int, x: Tensor, order: Sequence[int] = ()) -> _Factor:
    """An operand with its axes in this `order`. Constant weights are converted beforehand."""
    type, known = op.operands[place].type, constant_value(op.operands[place])
    order, dtype = order or range(len(x.shape)), accumulator_dtype(op)
    zero, *others = np.unique(type.zero_points).tolist() if type.quantization else [0]
    if others or (zero and dtype != INT32):  # The forms with zero points are made for int32 sums.
        return _Factor(transposed(center(x, type), order), 0)
    is_flipped = x.dtype == UINT8 and bool(type.quantization) and dtype == INT32
    if known is None:
        if is_flipped:
            x = elementwise(lambda code: (code ^ 128).to(INT8), x, dtype=INT8)
        x = transposed(x, order)
    elif is_flipped or list(order) != sorted(order):
        x = Tensor.constant(((known ^ 128).view(INT8) if is_flipped else known).transpose(order))
    if x.dtype.kind == "u" and x.dtype != dtype:
        x = elementwise(lambda code: code.to(dtype), x, dtype=dtype)
    return _Factor(x, zero - 128 * is_flipped)


def _sums(op: Product, name: str, x: _Factor, w: _Factor, shape: Shape, **fields: object) -> Tensor:
    zeros = Tensor.full(shape, accumulator_dtype(op), 0)
    if not x.zero_point and not w.zero_point:
        return named(name, [x.tensor, w.tensor], zeros, **fields)
    name = f"quantized_{name}" if name.endswith("matmul") else f"{name}_q"
    zero_points = (constant(each.zero_point, INT32) for each in (x, w))
    return named(name, [x.tensor, w.tensor, *zero_points], zeros, **fields)


def _image(op: Convolution2d | DepthwiseConvolution2d | Convolution3d, x: Tensor) -> _Factor:
    factor = _factor(op, 0, x)
    return factor._replace(tensor=padded(factor.tensor, op.window, factor.zero_point))


@lower_upstream.register
def convolution2d(op: Convolution2d, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    image, weights = _image(op, x), _factor(op, 1, w)
    name, shape = "conv_2d_nhwc_fhwc", op.result.shape
    if op.groups > 1:
        name, outputs = "conv_2d_nhwgc_gfhwc", (op.groups, w.shape[0] // op.groups)
        image = image.reshape((*image.tensor.shape[:3], op.groups, w.shape[3]))
        weights, shape = weights.reshape((*outputs, *w.shape[1:])), (*shape[:3], *outputs)
    return finish(op, _sums(op, name, image, weights, shape, **sliding(op.window)), bias)


@lower_upstream.register
def depthwise_convolution2d(
    op: DepthwiseConvolution2d, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Tensor:
    channels = x.shape[3:] if op.multiplier == 1 else (x.shape[3], op.multiplier)
    name = "depthwise_conv_2d_nhwc_" + ("hwc" if op.multiplier == 1 else "hwcm")
    weights, shape = _factor(op, 1, w).reshape((*w.shape[1:3], *channels)), op.result.shape[:3]
    sums = _sums(op, name, _image(op, x), weights, (*shape, *channels), **sliding(op.window))
    return finish(op, sums, bias)


@lower_upstream.register
def convolution3d(op: Convolution3d, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    factors = _image(op, x), _factor(op, 1, w)
    sums = _sums(op, "conv_3d_ndhwc_dhwcf", *factors, op.result.shape, **sliding(op.window))
    return finish(op, sums, bias)


def _rows_by_matrix(op: Product, x: _Factor, w: _Factor) -> Tensor:
    *rows, depth = x.tensor.shape
    count, columns = math.prod(rows), w.tensor.shape[-1]
    matrices = x.reshape((count, depth)), w.reshape(w.tensor.shape[-2:])
    return _sums(op, "matmul", *matrices, (count, columns))


@lower_upstream.register
def fully_connected(op: FullyConnected, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    weights = _factor(op, 1, w, (1, 0) if op.transpose_weights else (0, 1))
    return finish(op, _rows_by_matrix(op, _factor(op, 0, x), weights), bias)


@lower_upstream.register
def batch_mat_mul(op: BatchMatMul, left: Tensor, right: Tensor) -> Tensor:
    *perms, order = op.perms
    *batch, rows, columns = shape = tuple(op.result.shape[axis] for axis in inverse(order))

    def factor(place: int, x: Tensor, is_transposed: bool) -> _Factor:
        perm = perms[place]
        return _factor(op, place, x, (*perm[:-2], *perm[-2:][:: -1 if is_transposed else 1]))

    def stacked(x: _Factor) -> _Factor:
        loops = Loops((*batch, *(matrix := x.tensor.shape[-2:])))
        if x.tensor.size != math.prod(loops.shape):
            whole = loops.map(lambda same: same, loops.broadcast(x.tensor), dtype=x.tensor.dtype)
            x = x._replace(tensor=whole)
        return x.reshape((math.prod(batch), *matrix))

    x, w = factor(0, left, op.transpose_left), factor(1, right, op.transpose_right)
    if math.prod(w.tensor.shape[:-2]) == 1:
        sums = _rows_by_matrix(op, x, w)
    else:
        sums = _sums(op, "batch_matmul", stacked(x), stacked(w), (math.prod(batch), rows, columns))
    return finish(op, transposed(sums.reshape(shape), order))
