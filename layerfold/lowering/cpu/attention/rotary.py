"""The kernel for rotary embeddings."""

from layerfold.dialect import Op, RotaryEmbedding
from layerfold.lowering.cpu.family import Family, KernelPlan
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.loops import chunks, loop
from layerfold.lowering.kernels.attention import is_plain_rotation, pass_on, rotate


class Rotary(Family[RotaryEmbedding, KernelPlan]):
    name, has_rows = "rotary embedding", False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return is_plain_rotation(op)

    def whole(self) -> None:
        op, channels = self.op, self.op.result.shape[-1]
        with loop(*self.dispatch.share(op.result.type.size // channels)) as pixel:
            for step, count in (rotate, op.turned // 2), (pass_on, channels - op.turned):
                for run in chunks(count, self.plan.lanes):
                    with run.loop() as first:
                        step(op, self.post_ops, pixel, first, run.size)
