import math

import numpy as np

from layerfold.dialect import BatchMatMul, FullyConnected, MultiplyAccumulate, TensorType
from layerfold.dialect.axes import Order, inverse
from layerfold.dialect.types import FLOAT16, FLOAT32, INT16, INT32, INT64
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.quantization import real_sum, round_steps, saturate
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, elementwise
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.quantization import accumulator_scales, fits_accumulator
from layerfold.support.signature import DType

Product = MultiplyAccumulate | BatchMatMul


def _reach(type: TensorType) -> int:
    """The furthest that a code can lie from its zero point."""
    return int(np.abs(np.subtract.outer(type.limits, type.zero_points.ravel())).max())


def center(codes: Tensor, type: TensorType) -> Tensor:
    """Codes less their zero point, so that zero pads and sums are plain."""
    if not type.quantization or not type.zero_points.any():
        return codes
    dtype = INT16 if _reach(type) < 2**15 else INT32
    zero_points = Tensor.constant(type.zero_points)
    return elementwise(lambda q, z: (q.to(INT32) - z).to(dtype), codes, zero_points, dtype=dtype)


def factors(op: Product, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    return center(x, op.operands[0].type), center(weights, op.operands[1].type)


def accumulator_dtype(op: Product) -> DType:
    x = op.operands[0].type
    if not x.quantization:
        return FLOAT32 if x.is_float else x.dtype
    return INT32 if op.result.type.is_integer or fits_accumulator(op, with_bias=False) else INT64


def products(loops: Loops, x: Access, weights: Access, dtype: DType) -> Tensor:
    return loops.sum(lambda a, b: a.to(dtype) * b.to(dtype), x, weights, dtype=dtype)


def contract(op: Product, loops: Loops, x: Access, weights: Access) -> Tensor:
    return products(loops, x, weights, accumulator_dtype(op))


def finish(op: Product, sums: Tensor, bias: Tensor | None = None) -> Tensor:
    """Add the bias and, if the result is quantized, take the sums to its codes."""
    result = op.result.type
    sums = sums.reshape(result.shape)
    if isinstance(op, MultiplyAccumulate) and op.is_dynamic_range:
        scales = Tensor.constant(op.weights.type.scales.ravel())
        sums = elementwise(Expr.__mul__, sums, scales, dtype=FLOAT32)
    if bias is not None and result.quantization and sums.dtype == bias.dtype == INT32:
        fits = fits_accumulator(op, with_bias=True)
        add, dtype = (Expr.__add__, INT32) if fits else (real_sum, FLOAT32)
        sums = elementwise(add, sums, bias, dtype=dtype)
    elif bias is not None:
        dtype = INT64 if bias.dtype == INT64 else sums.dtype
        sums = elementwise(lambda total, b: total.to(dtype) + b.to(dtype), sums, bias, dtype=dtype)
    if result.dtype == FLOAT16:
        return elementwise(lambda total: total.to(FLOAT16), sums, dtype=FLOAT16)
    if not result.quantization:
        return sums

    def requantize(total: Expr, scale: Expr) -> Expr:
        return saturate(round_steps(total.to(FLOAT32) * scale), result)

    scales = Tensor.constant(accumulator_scales(op))
    return elementwise(requantize, sums, scales, dtype=result.dtype)


def by_weights(x: Tensor, weights: Tensor, transposed: bool = True) -> tuple[Loops, Access, Access]:
    """The loops and reads of `x[..., K]` times the transpose of `weights[O, K]`, or `[K, O]`."""
    order = 1 if transposed else -1
    outputs, depth = weights.shape[::order]
    rows = math.prod(x.shape[:-1])
    loops = Loops((rows, outputs), (depth,))
    (row, o), (k,) = loops.outer, loops.inner
    return (
        loops,
        Access(x.reshape((rows, depth)), (row, k)),
        Access(weights, (o, k)[::order]),
    )


@lower_op.register
def fully_connected(op: FullyConnected, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return finish(op, contract(op, *by_weights(*factors(op, x, w), op.transpose_weights)), bias)


@lower_op.register
def batch_mat_mul(op: BatchMatMul, left: Tensor, right: Tensor) -> Tensor:
    *perms, order = op.perms
    loops = Loops(op.result.shape, (left.shape[perms[0][-2 if op.transpose_left else -1]],))
    (*batch, row, column), (k,) = (loops.outer[axis] for axis in inverse(order)), loops.inner

    def read(x: Tensor, perm: Order, matrix: tuple[object, object], transposed: bool) -> Access:
        seen = [*batch[len(order) - len(perm) :], *matrix[:: -1 if transposed else 1]]
        kept = [axis for axis, size in enumerate(x.shape) if size != 1 or axis in perm[-2:]]
        squeezed = x.reshape([x.shape[axis] for axis in kept])
        return Access(squeezed, [seen[perm.index(axis)] for axis in kept])

    left, right = factors(op, left, right)
    first = read(left, perms[0], (row, k), op.transpose_left)
    second = read(right, perms[1], (k, column), op.transpose_right)
    return finish(op, contract(op, loops, first, second))
