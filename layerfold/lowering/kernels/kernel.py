"""A kernel's frame, and the tensors that it sees."""

from dataclasses import dataclass, replace

from layerfold.lowering.dispatch import Buffer, Dispatch
from layerfold.lowering.expressions import Index
from layerfold.lowering.kernels.instruction_set import InstructionSet


class Kernel(Dispatch):
    """A dispatch that is written for one instruction set."""

    def __init__(self, name: str, isa: InstructionSet, threads: int) -> None:
        super().__init__(name, threads)
        self.isa = isa


@dataclass(frozen=True)
class Pixels:
    """A tensor as pixels, each with the elements of its last axis. A row has `width` of them.

    They start `step` elements apart, which is more than they have if they are part of a wider
    tensor. A `ring` holds only that many rows, each in the place of an earlier one.
    """

    buffer: Buffer
    step: int
    width: int
    ring: int = 0

    def at(self, pixel: Index) -> Buffer:
        assert not self.ring
        return self.buffer + pixel * self.step

    def row(self, y: Index) -> Buffer:
        return self.buffer + (y % self.ring if self.ring else y) * (self.width * self.step)

    def around(self, y: Index) -> "Pixels":
        """The same without a ring, but only for the pixels of this row."""
        if not self.ring:
            return self
        return replace(self, buffer=self.row(y) + y * -(self.width * self.step), ring=0)
