"""What a kind of target provides: what it declines, its rules, its kernels, its compile step."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from iree.compiler import ir

from layerfold.dialect import Network, Op, Rule
from layerfold.errors import CompileError
from layerfold.lowering.iree.compiler import IreeCompiler
from layerfold.lowering.kernels.planner import Planner
from layerfold.lowering.layers import Layers, LoweringContext, Variants
from layerfold.targets import AnyTarget

if TYPE_CHECKING:
    from layerfold.compiler.options import CompileOptions

Kind = TypeVar("Kind", bound=AnyTarget)


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """A `.vmfb`, as much of its target as it needs, and what a profile needs, if anything."""

    code: bytes
    target: AnyTarget
    dispatches: Sequence[dict[str, Any]] = ()
    clock: bytes = b""


@dataclass(frozen=True, kw_only=True)
class Use:
    """A module that `is_bare` has no Session around it. One that `is_small` has one thread."""

    is_bare: bool
    is_small: bool


class Backend(ABC, Generic[Kind]):
    """One target, under one set of options. By default, every layer takes the portable lowering.

    Of the `kernels` of plugins, those for its kind of target come before its own.
    """

    def __init__(
        self, target: Kind, options: "CompileOptions", kernels: Sequence[type[Planner]] = ()
    ) -> None:
        self.target, self.options, self.kernels = target, options, kernels

    @property
    @abstractmethod
    def flags(self) -> list[str]:
        """What `iree-compile` is told of the target."""

    @property
    def features(self) -> tuple[str, ...]:
        """Those of the target that its kernels name, and that their text is therefore tied to."""
        return ()

    @property
    def rules(self) -> Sequence[Rule]:
        """What brings layers into the forms that its kernels take."""
        return ()

    def declines(self, op: Op) -> str | None:
        """Why it cannot take a layer, as far as that can be told before compiling it."""
        return None

    def has_kernel_for(self, composite: Op) -> bool:
        """Whether it takes whole a layer that would otherwise be decomposed."""
        return False

    def is_small(self, network: Network) -> bool:
        """Whether threads would cost the network more than they save."""
        return False

    def layers(self, context: LoweringContext, network: Network) -> Layers:
        return Layers(context, network)

    def variants(self, network: Network) -> Variants:
        return ()

    @abstractmethod
    def compile(
        self, module: ir.Module, layers: Collection[str], iree: IreeCompiler, use: Use
    ) -> Compiled:
        """It leaves `module` as it is. It raises `Declined` for layers that must go elsewhere."""

    @abstractmethod
    def text(self, module: ir.Module, stage: str, elide: bool, iree: IreeCompiler) -> str:
        """The module after a phase of IREE, or as `asm`."""


class Declined(CompileError):
    """A module cannot be compiled for its target. `reasons` has why, by the name of the layer."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(next(iter(reasons.values())))
        self.reasons = reasons


def phase_flags(stage: str, elide: bool) -> list[str]:
    return [f"--compile-to={stage}", *["--mlir-elide-elementsattrs-if-larger=16"] * elide]
