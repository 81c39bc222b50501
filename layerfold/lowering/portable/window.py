"""Reading the cells under a sliding window."""

from collections.abc import Sequence

from iree.compiler import ir

from layerfold.dialect import Slide
from layerfold.lowering.tensors import Tensor


def covered(x: Tensor, window: Sequence[Slide], fill: float) -> Tensor:
    """Exactly the cells of channels-last `x` that the windows cover, padding included."""
    padding = [(axis.before, max(axis.reach - axis.before - axis.extent, 0)) for axis in window]
    padded = x.pad([(0, 0), *padding, (0, 0)], fill)
    shape = (x.shape[0], *(axis.reach for axis in window), x.shape[-1])
    return padded.slice((0,) * len(shape), shape)


def cells(
    window: Sequence[Slide], outputs: Sequence[ir.AffineExpr], taps: Sequence[ir.AffineExpr]
) -> list[ir.AffineExpr]:
    """The subscripts, in the covered cells, of one tap of one output."""
    axes = zip(window, outputs, taps, strict=True)
    return [output * axis.stride + tap * axis.dilation for axis, output, tap in axes]
