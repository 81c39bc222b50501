"""Reading the cells under a sliding window."""

from collections.abc import Sequence

from iree.compiler import ir

from layerfold.dialect import Slide
from layerfold.lowering.emit.nests import box, surrounded
from layerfold.lowering.emit.tensors import Tensor
from layerfold.support.dimensions import greatest
from layerfold.support.integers import ceil_div


def covered(x: Tensor, window: Sequence[Slide], fill: float) -> Tensor:
    """Exactly the cells of channels-last `x` that the windows cover, padding included."""
    padding = [
        (axis.before, greatest(axis.reach - axis.before - axis.extent, 0)) for axis in window
    ]
    padded = surrounded(x, [(0, 0), *padding, (0, 0)], fill)
    skips = (1, *map(_skip, window), 1)
    shape = (x.shape[0], *(ceil_div(axis.reach, _skip(axis)) for axis in window), x.shape[-1])
    cut = box(padded, (0,) * len(shape), shape, skips)
    return cut.isolated() if max(skips) > 1 else cut


def _skip(axis: Slide) -> int:
    """A window of one tap has its stride taken beforehand. IREE would do that on its stack."""
    return axis.stride if axis.size == 1 else 1


def cells(
    window: Sequence[Slide], outputs: Sequence[ir.AffineExpr], taps: Sequence[ir.AffineExpr]
) -> list[ir.AffineExpr]:
    """The subscripts, in the covered cells, of one tap of one output."""
    axes = zip(window, outputs, taps, strict=True)
    return [o * (axis.stride // _skip(axis)) + tap * axis.dilation for axis, o, tap in axes]
