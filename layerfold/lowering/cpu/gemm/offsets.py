"""Weights that need 9 bits, on an instruction set that multiplies 8.

Less their zero point, uint8 weights run from -255 to 255, but each channel's still span only 256
values. So each channel gives up an offset, and a pixel's accumulators get it back:

    sum(x * w)  =  sum(x * (w - offset)) + offset * sum(x)
"""

import numpy as np

from layerfold.dialect.types import INT32
from layerfold.lowering.cpu.gemm.input_packing import Lines
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer, Dispatch
from layerfold.lowering.emit.expressions import Expr, Index, constant
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.kernels.factors import padded
from layerfold.support.signature import Array


class Offsets:
    """Keeps `sum(x)` for each pixel of a cache block, for all the blocks of channels to use."""

    def __init__(
        self, dispatch: Dispatch, isa: InstructionSet, offsets: Array, lines: Lines, count: int
    ) -> None:
        self._dispatch, self._isa, self._lines = dispatch, isa, lines
        self._offsets = dispatch.constant(offsets)
        self._totals = dispatch.scratch(count * lines.width, INT32)

    def sum_line(self, origin: Buffer, slot: Index, width: Index) -> None:
        isa, lines, segments = self._isa.by_pixel, self._lines, self._lines.segments
        size = isa.lanes * isa.integers.depth
        with loop(0, width) as pixel:
            sums = [constant(0, INT32, isa.lanes)]
            with segments.each(origin + pixel * segments.pixel_step, sums) as (segment, _):
                for piece in chunks(segments.length, size):
                    ones = padded(np.ones(piece.size, isa.integers.weight), size)
                    mask = self._dispatch.constant(ones).load(size)
                    with piece.loop(carrying=sums) as first:
                        activations = (segment + first).load(piece.size).padded(size)
                        sums[0] = isa.dot(sums[0], activations, mask)
            (self._totals + slot * lines.width + pixel).store(sums[0].sum().splat(1))

    def correction(self, slot: Index, pixel: Index, channel: Index) -> Expr:
        """`offset * sum(x)`, for one pixel and a vector of channels."""
        lanes = self._isa.lanes
        total = (self._totals + slot * self._lines.width + pixel).load(1)
        return total.padded(lanes) * (self._offsets + channel).load(lanes)
