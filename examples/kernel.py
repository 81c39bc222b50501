"""A vector kernel in a page: `layerfold bench MODEL --plugin examples/kernel.py --profile`.

It computes float 1x1 convolutions. Threads, and the layers that are fused after it, come for free.
"""

from dataclasses import dataclass

import numpy as np

from layerfold.dialect import Convolution2d, Op, constant_value
from layerfold.kernels import Family, InstructionSet, KernelPlan, Site, blocks, loop, summing


@dataclass(frozen=True, kw_only=True)
class Plan(KernelPlan):
    pixels: int


class Pointwise(Family[Convolution2d, Plan]):
    name = "my pointwise"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Convolution2d) or op.groups > 1 or op.result.type.is_open:
            return False
        is_float = all(x.type.dtype == "float32" for x in op.operands)
        is_known = all(constant_value(x) is not None for x in op.operands[1:])
        is_1x1 = op.layout == "nhwc" and all(axis.is_trivial for axis in op.window)
        return is_float and is_known and is_1x1 and op.result.shape[3] % isa.lanes == 0

    @classmethod
    def planned(cls, op: Convolution2d, site: Site) -> Plan:
        """Schedules and the tuner can change whatever is picked here."""
        sizes = [n for n in (8, 12, 4, 1) if n <= op.result.shape[2]]
        return Plan(isa=site.isa, lanes=site.isa.lanes, pixels=site.choices.pick("pixels", sizes))

    def allocate(self) -> None:
        """The weights as [block of channels, input, lane], in the order that they are read."""
        channels, _, _, depth = self.op.weights.shape
        matrix = np.reshape(constant_value(self.op.weights), (-1, self.plan.lanes, depth))
        bias = constant_value(self.op.bias) if self.op.bias else np.zeros(channels, np.float32)
        self.weights = self.dispatch.constant(matrix.transpose(0, 2, 1))
        self.bias = self.dispatch.constant(bias)

    def row(self, y) -> None:
        (*_, width, channels), depth = self.op.result.shape, self.op.input.shape[3]
        x, lanes, pixels = self.x.row(y), self.plan.lanes, self.plan.pixels
        with loop(0, channels, lanes) as channel, blocks(width, pixels) as left:
            sums = [(self.bias + channel).load(lanes)] * pixels
            with summing(0, depth, sums) as k:
                weights = (self.weights + channel * depth + k * lanes).load(lanes)
                for i in range(pixels):
                    sums[i] = self.isa.fma(
                        sums[i], x[(left + i) * self.x.step + k].splat(lanes), weights
                    )
            for i, each in enumerate(sums):
                self.post_ops.store(each, y * width + left + i, channel)
