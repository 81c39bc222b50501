"""What every family of kernels has in common: a planner, and an emitter that follows its plan."""

import math
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, cast

from layerfold.dialect import Op, Slide
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import Index
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.kernels.followers import Fusion
from layerfold.lowering.kernels.pixels import Pixels
from layerfold.lowering.kernels.planner import Planner
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.lowering.scheduling import Choices

Layer = TypeVar("Layer", bound=Op)
STACK_BYTES = 32 << 10
"""The most scratch memory that IREE lets a kernel have on the stack."""


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a planner knows besides its layer. One that is `by_rows` is fused depth first."""

    isa: InstructionSet
    fusion: Fusion
    threads: int
    by_rows: bool
    input_step: int
    """The elements from one pixel of its input to the next."""
    reads_line_buffer: bool
    choices: Choices


@dataclass(frozen=True, kw_only=True)
class KernelPlan:
    """Every choice that is made for a layer's kernel. `lanes` is the width that it works in."""

    isa: InstructionSet
    lanes: int


Planned = TypeVar("Planned", bound=KernelPlan)


class Family(Planner, Generic[Layer, Planned]):
    """The class methods are the planner. An instance emits one layer, into `post_ops`.

    Alone, it emits the `whole` result. Fused depth first, it emits a `row` at a time.
    """

    has_rows: ClassVar[bool] = True

    @classmethod
    def window(cls, op: Layer) -> Slide | None:
        """The rows that it reads for each of its own, if it can take them as they are made."""
        return None

    @classmethod
    def planned(cls, op: Layer, site: Site) -> Planned:
        return cast(Planned, KernelPlan(isa=site.isa, lanes=site.isa.lanes))

    def __init__(self, op: Layer, plan: Planned, dispatch: Dispatch, post_ops: PostOps) -> None:
        self.op, self.plan, self.dispatch, self.post_ops = op, plan, dispatch, post_ops
        self.isa, self.source = plan.isa, op.operands[0]
        self.allocate()

    def allocate(self) -> None:
        """Pack its constants, and ask for its scratch memory."""

    @property
    def x(self) -> Pixels:
        return self.post_ops.tensors[self.source]

    def whole(self) -> None:
        with loop(*self.dispatch.share(math.prod(self.op.result.shape[:-2]))) as y:
            self.row(y)

    def row(self, y: Index) -> None:
        """The rows of all the images of a batch are numbered in turn."""
        raise NotImplementedError
