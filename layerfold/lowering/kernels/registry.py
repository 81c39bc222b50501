"""Which layers have a kernel."""

import math
from collections.abc import Sequence
from functools import singledispatch

from layerfold.dialect import (
    Convolution2d,
    DepthwiseConvolution2d,
    FullyConnected,
    Op,
    Value,
    constant_value,
    rule,
)
from layerfold.dialect.types import INT16
from layerfold.lowering.kernels.fusion import Fusion
from layerfold.lowering.kernels.kernel import Kernel
from layerfold.lowering.tensors import Tensor

# A depthwise kernel unrolls its window, anew for each pixel whose window reaches past a side.
# These limits keep that to a few seconds of compiling.
_MOST_TAPS, _MOST_EDGE_TAPS = 128, 1500


def has_kernel(op: Op) -> bool:
    """Kernels pack their weights and fold their bias at compile time, so both must be known."""
    if not isinstance(op, Convolution2d | DepthwiseConvolution2d | FullyConnected):
        return False
    if not op.result.type.size or INT16 in (op.input.type.dtype, op.result.type.dtype):
        return False
    if any(constant_value(operand) is None for operand in op.operands[1:]):
        return False
    if isinstance(op, DepthwiseConvolution2d):
        return math.prod(op.taps) <= _MOST_TAPS and _edge_taps(op) <= _MOST_EDGE_TAPS
    return not isinstance(op, Convolution2d) or op.groups == 1


def _edge_taps(op: DepthwiseConvolution2d) -> int:
    _, across = op.window
    return math.prod(op.taps) * min((across.before + across.after) // across.stride, across.outputs)


@rule
def pad_wide_windows(op: DepthwiseConvolution2d) -> Value | None:
    """depthwise(x) -> depthwise(pad(x)), when only its padding keeps it from the kernel."""
    if math.prod(op.taps) > _MOST_TAPS or _edge_taps(op) <= _MOST_EDGE_TAPS:
        return None
    (down, across), none = op.padding, (0, 0)
    padded = op.network.pad(op.input, [none, none, across, none])
    return op.network.rebuild(op, input=padded, padding=[down, none]).result


@singledispatch
def generate(op: Op, fusion: Fusion, kernel: Kernel, inputs: Sequence[Tensor]) -> None:
    """Emit the kernel for `op` and what is fused after it, on its input and any residual."""
    raise NotImplementedError(op)
