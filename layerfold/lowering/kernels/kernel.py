"""A kernel's frame."""

from layerfold.lowering.dispatch import Dispatch
from layerfold.lowering.kernels.instruction_set import InstructionSet


class Kernel(Dispatch):
    """A dispatch that is written for one instruction set."""

    def __init__(self, name: str, isa: InstructionSet, threads: int) -> None:
        super().__init__(name, threads)
        self.isa = isa
