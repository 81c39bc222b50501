"""What every family of kernels has in common."""

import math
from typing import ClassVar, Generic, TypeVar

from layerfold.dialect import Op, Slide
from layerfold.lowering.expressions import Index
from layerfold.lowering.kernels.instruction_set import InstructionSet
from layerfold.lowering.kernels.kernel import Kernel, Pixels
from layerfold.lowering.kernels.tail import Tail
from layerfold.lowering.loops import loop

Layer = TypeVar("Layer", bound=Op)


class Stage(Generic[Layer]):
    """The code of one layer, which hands its values to `tail`.

    Alone, it emits the `whole` result. In a chain, it is `by_rows`, and emits a `row` at a time.
    """

    name: ClassVar[str]
    has_rows: ClassVar[bool] = True
    reads_parts: ClassVar[bool] = True
    """Whether its operands may be some of the channels of a wider tensor."""

    def __init__(self, op: Layer, kernel: Kernel, tail: Tail, by_rows: bool) -> None:
        self.kernel, self.isa, self.tail, self.by_rows = kernel, kernel.isa, tail, by_rows
        self.source, self.op = op.operands[0], op
        self.prepare()

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        raise NotImplementedError

    @classmethod
    def window(cls, op: Layer) -> Slide | None:
        """The rows that it reads for each of its own, if it can take them as they are made."""
        return None

    def prepare(self) -> None:
        """Pack its constants, and ask for its scratch memory."""

    @property
    def x(self) -> Pixels:
        return self.tail.tensors[self.source]

    def whole(self) -> None:
        with loop(*self.kernel.share(math.prod(self.op.result.shape[:-2]))) as y:
            self.row(y)

    def row(self, y: Index) -> None:
        """The rows of all the images of a batch are numbered in turn."""
        raise NotImplementedError
