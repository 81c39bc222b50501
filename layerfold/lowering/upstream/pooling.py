import math
from functools import partial

from layerfold.dialect import Pooling
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.emit.quantization import centered
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import elementwise
from layerfold.lowering.portable.pooling import from_peaks, from_squares, from_sums, lowest, square
from layerfold.lowering.portable.reduction import sum_dtype
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.structured import named, padded, sliding


def _pooled(op: Pooling, function: str, x: Tensor, start: float) -> Tensor:
    """Its second operand is only for the window's size."""
    name = f"pooling_n{'dhw'[-len(op.size) :]}c_{function}"
    inputs = padded(x, op.window, start), Tensor.empty(op.size, x.dtype)
    return named(name, inputs, Tensor.full(op.result.shape, x.dtype, start), **sliding(op.window))


@lower_upstream.register
def pooling(op: Pooling, x: Tensor) -> Tensor:
    source = op.input.type
    if op.function == "l2":
        squares = elementwise(partial(square, op), x, dtype=FLOAT32)
        return from_squares(op, _pooled(op, "sum", squares, 0))
    if op.function == "average":
        if (dtype := sum_dtype(source, math.prod(op.size))) != x.dtype:
            x = elementwise(lambda code: centered(code, source).to(dtype), x, dtype=dtype)
        return from_sums(op, _pooled(op, "sum", x, 0))
    if x.dtype.kind != "u":
        return from_peaks(op, _pooled(op, "max", x, lowest(op)))
    if len(op.size) == 2:
        return from_peaks(op, _pooled(op, "max_unsigned", x, 0))
    # A volume has no unsigned form.
    wide = elementwise(lambda code: code.to(INT32), x, dtype=INT32)
    return from_peaks(op, _pooled(op, "max", wide, 0))
