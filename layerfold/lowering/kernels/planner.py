"""What the families of kernels for CPUs and for GPUs have in common."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from layerfold.dialect import Op
from layerfold.dialect.op import is_built_in
from layerfold.errors import running


class Planner:
    """Schedules and profiles know a family by its `name`, which by default is that of its class."""

    name: ClassVar[str]
    reads_slices: ClassVar[bool] = True
    """Whether its operands may be some of the channels of a wider tensor."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls) and not is_built_in(cls):
            cls.name = cls.__name__

    @classmethod
    def takes(cls, op: Op, isa: Any) -> bool:
        """Whether it can compute the layer."""
        raise NotImplementedError

    @classmethod
    def suits(cls, op: Any, isa: Any) -> bool:
        """Whether it should, of one that it takes. If not, only a schedule chooses it."""
        return True


def is_taken(op: Op, isa: object, families: Iterable[type[Planner]]) -> bool:
    for family in families:
        with blaming_users(family, op):
            if family.takes(op, isa):
                return True
    return False


def blaming_users(family: type[Planner], op: Op) -> AbstractContextManager[None]:
    """Meanwhile, what a plugin's family raises gets its name and the layer's."""
    return nullcontext() if is_built_in(family) else running(f"kernel {family.name} on {op}")
