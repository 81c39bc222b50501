"""Weights that need 9 bits, on an instruction set that multiplies 8.

Less their zero point, uint8 weights run from -255 to 255, but each channel's still span only 256
values. So each channel gives up an offset, and a pixel's sums get it back:

    sum(x * w)  =  sum(x * (w - offset)) + offset * sum(x)
"""

import numpy as np

from layerfold.dialect.types import INT32
from layerfold.lowering.dispatch import Buffer
from layerfold.lowering.expressions import Expr, Index, constant
from layerfold.lowering.kernels.factors import padded
from layerfold.lowering.kernels.kernel import Kernel
from layerfold.lowering.kernels.staging import Lines
from layerfold.lowering.loops import chunks, loop
from layerfold.signature import Array


def channel_offsets(weights: Array) -> Array:
    """What to take from each row of `weights` so that it fits int8."""
    return np.asarray(weights.min(axis=1) + 128, np.int32)


class Offsets:
    """Keeps `sum(x)` for each pixel of a band, for all the blocks of channels to use."""

    def __init__(self, kernel: Kernel, offsets: Array, lines: Lines, band: int) -> None:
        self._kernel, self._isa, self._lines = kernel, kernel.isa, lines
        self._offsets = kernel.constant(offsets)
        self._totals = kernel.scratch(band * lines.width, INT32)

    def sum_line(self, origin: Buffer, slot: Index) -> None:
        isa, lines = self._isa.by_pixel, self._lines
        size = isa.lanes * isa.integers.depth
        with loop(0, lines.width) as pixel:
            sums = [constant(0, INT32, isa.lanes)]
            with lines.each(origin + pixel * lines.pixel_step, sums) as (run, _):
                for piece in chunks(lines.run, size):
                    ones = padded(np.ones(piece.size, isa.integers.weight), size)
                    mask = self._kernel.constant(ones).load(size)
                    with piece.loop(carrying=sums) as first:
                        activations = (run + first).load(piece.size).widened(size)
                        sums[0] = isa.dot(sums[0], activations, mask)
            (self._totals + slot * lines.width + pixel).store(sums[0].sum().splat(1))

    def correction(self, slot: Index, pixel: Index, channel: Index) -> Expr:
        """`offset * sum(x)`, for one pixel and a vector of channels."""
        lanes = self._isa.lanes
        total = (self._totals + slot * self._lines.width + pixel).load(1)
        return total.widened(lanes) * (self._offsets + channel).load(lanes)
