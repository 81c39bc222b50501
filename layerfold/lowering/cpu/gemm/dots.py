"""The kernel for a convolution along one axis to a channel or two, as at the end of a vocoder.

A GEMM would leave most lanes idle, so here they hold the channels of the input.
"""

import numpy as np

from layerfold.dialect import Convolution2d, Op, constant_value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import Family, KernelPlan
from layerfold.lowering.cpu.gemm.winograd_1d import is_along_a_row
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.expressions import Expr, as_index, concatenate, constant
from layerfold.lowering.emit.loops import loop, summing
from layerfold.lowering.kernels.factors import bias_of
from layerfold.numerics.packing import Packing


class Dots(Family[Convolution2d, KernelPlan]):
    name, has_rows = "dot products", False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Convolution2d) or not is_along_a_row(op) or op.taps[1] == 1:
            return False
        return op.result.shape[3] <= isa.lanes // 4 and op.input.shape[3] % isa.lanes == 0

    def whole(self) -> None:
        op, lanes, across, store = (
            self.op,
            self.isa.lanes,
            self.op.window[1],
            self.dispatch.constant,
        )
        channels, _, taps, depth = op.weights.shape
        weights = store(np.asarray(constant_value(op.weights)), Packing.plain(op.weights.shape))
        bias, zeros = store(bias_of(op).astype(FLOAT32)), store(np.zeros(depth, FLOAT32))
        rows, width = op.result.shape[0] * op.result.shape[1], across.outputs
        with loop(0, rows) as y, loop(*self.dispatch.share(width)) as place:
            sums = [constant(0, FLOAT32, lanes)] * channels
            with summing(0, taps, sums, depth // lanes) as tap:
                x = as_index(place) + tap * across.dilation - across.before
                cell = (self.x.row(y) + x * self.x.step).or_else(
                    (x > -1) & (x < across.extent), zeros
                )
                with summing(0, depth, sums, step=lanes) as first:
                    for channel in range(channels):
                        own = (weights + (tap + channel * taps) * depth + first).load(lanes)
                        sums[channel] = self.isa.fma(sums[channel], (cell + first).load(lanes), own)
            totals = concatenate([each.folded(Expr.__add__) for each in sums])
            self.post_ops.store(totals + bias.load(channels), y * width + place, 0)
