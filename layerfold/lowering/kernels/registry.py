"""Which layers have a kernel."""

from collections.abc import Sequence
from functools import singledispatch

from layerfold.dialect import (
    Convolution2d,
    DepthwiseConvolution2d,
    FullyConnected,
    Op,
    constant_value,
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
        down, across = op.window
        edge = min((across.before + across.after) // across.stride, across.outputs)
        taps = down.size * across.size
        return taps <= _MOST_TAPS and taps * edge <= _MOST_EDGE_TAPS
    return not isinstance(op, Convolution2d) or op.groups == 1


@singledispatch
def generate(op: Op, fusion: Fusion, kernel: Kernel, inputs: Sequence[Tensor]) -> None:
    """Emit the kernel for `op` and what is fused after it, on its input and any residual."""
    raise NotImplementedError(op)
