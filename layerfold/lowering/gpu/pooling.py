"""The kernel for maximum and average pooling."""

import math

from layerfold.dialect import Op, Pooling2d
from layerfold.lowering.gpu.family import Family, each_vector
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.shader import MOST_TURNS
from layerfold.lowering.kernels.pooling import PoolWindows, is_pooled


class Pool(Family[Pooling2d, None]):
    name = "pooling"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        return isinstance(op, Pooling2d) and is_pooled(op) and math.prod(op.size) <= MOST_TURNS

    def emit(self) -> None:
        windows, shape = PoolWindows(self.op, self.shader, self.isa, 4), self.op.result.shape
        with each_vector(self.shader, shape) as (pixel, channel, used):
            pooled = windows.pooled(self.x, pixel // shape[2], pixel % shape[2], channel, used)
            self.post_ops.store(pooled, pixel, channel, used)
