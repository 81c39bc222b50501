"""The kernel for maximum and average pooling."""

from layerfold.dialect import Op, Pooling2d, Slide
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.expressions import Index
from layerfold.lowering.emit.loops import blocks, loop
from layerfold.lowering.kernels.pooling import PoolWindows, is_pooled


class Pool(Family[Pooling2d, KernelPlan]):
    name = "pooling"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return is_pooled(op) and op.result.shape[3] >= 3

    @classmethod
    def window(cls, op: Pooling2d) -> Slide:
        return op.window[0]

    @classmethod
    def planned(cls, op: Pooling2d, site: Site) -> KernelPlan:
        # Several vectors at a time hide the latency of a sum, and bytes fill a register.
        most = 4 if op.function != "max" or op.input.type.quantization else 1
        return KernelPlan(isa=site.isa, lanes=site.isa.widest(op.result.shape[3], most))

    def allocate(self) -> None:
        self.windows = PoolWindows(self.op, self.dispatch, self.isa, self.plan.lanes)

    def row(self, y: Index) -> None:
        _, _, width, channels = self.op.result.shape
        used = min(channels, self.plan.lanes)
        with loop(0, width) as x, blocks(channels, self.plan.lanes) as channel:
            pooled = self.windows.pooled(self.x, y, x, channel, used)
            self.post_ops.store(pooled, y * width + x, channel, used)
