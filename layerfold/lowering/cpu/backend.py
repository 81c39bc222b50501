"""The backend for CPUs."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from layerfold.dialect import Network, Op, Rule, walk
from layerfold.dialect.types import INT8, UINT8
from layerfold.lowering.backend import Backend, Compiled, Use, phase_flags
from layerfold.lowering.control import asks_the_time
from layerfold.lowering.cpu import thread_pool
from layerfold.lowering.cpu.attention.family import FusedAttention
from layerfold.lowering.cpu.attention.rotary import Rotary
from layerfold.lowering.cpu.batching import batch_commands
from layerfold.lowering.cpu.depth_first import AnyFamily
from layerfold.lowering.cpu.depthwise import Depthwise
from layerfold.lowering.cpu.elementwise import Elementwise
from layerfold.lowering.cpu.family import Family
from layerfold.lowering.cpu.gemm.batched import BatchedGemm
from layerfold.lowering.cpu.gemm.blockwise import BlockwiseFloats
from layerfold.lowering.cpu.gemm.blockwise_integers import BlockwiseIntegers
from layerfold.lowering.cpu.gemm.convolution import Gemm
from layerfold.lowering.cpu.gemm.dots import Dots
from layerfold.lowering.cpu.gemm.dynamic_range import DynamicRange
from layerfold.lowering.cpu.gemm.winograd import FastWinograd, Winograd
from layerfold.lowering.cpu.gemm.winograd_1d import Winograd1d
from layerfold.lowering.cpu.in_order.function import recipe, scheduled
from layerfold.lowering.cpu.in_order.registers import RESERVED
from layerfold.lowering.cpu.isa import best_instruction_set
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.cpu.layers import CpuLayers
from layerfold.lowering.cpu.normalization import Exponentials, LayerNorm
from layerfold.lowering.cpu.open_depthwise import OpenDepthwise
from layerfold.lowering.cpu.pooling import Pool
from layerfold.lowering.cpu.probe import endless_clock, probing
from layerfold.lowering.cpu.reduction import Reduce
from layerfold.lowering.cpu.resize import Resample
from layerfold.lowering.cpu.rules import RULES
from layerfold.lowering.cpu.shuffle import Shuffle
from layerfold.lowering.cpu.work import is_too_small_to_share
from layerfold.lowering.emit import native
from layerfold.lowering.emit.builder import host_operations, new_context
from layerfold.lowering.iree import objects
from layerfold.lowering.iree.compiler import IreeCompiler, NoCache
from layerfold.lowering.iree.flags import cpu_flags, haste_flags
from layerfold.lowering.iree.linking import Linker, holding
from layerfold.lowering.iree.submissions import PHASE, submit_once
from layerfold.lowering.iree.tools import scratch_folder
from layerfold.lowering.kernels.planner import Planner, is_taken
from layerfold.lowering.layers import Layers, LoweringContext, Variants
from layerfold.lowering.processor import guarding
from layerfold.lowering.profiling import arithmetics, dispatches
from layerfold.targets import Target

if TYPE_CHECKING:
    from layerfold.compiler.options import CompileOptions

_COMPOSITES: list[AnyFamily] = [
    LayerNorm,
    FusedAttention,
    Rotary,
    BlockwiseIntegers,
    BlockwiseFloats,
]
# With fewer, a small model's call has too little overhead to be worth a longer compilation.
_MANY_KERNELS = 4


class CpuBackend(Backend[Target]):
    """Its kernels are for `isa`, which by default is the best that the target has."""

    def __init__(
        self,
        target: Target,
        options: "CompileOptions",
        kernels: Sequence[type[Planner]] = (),
        *,
        isa: InstructionSet | None = None,
    ) -> None:
        super().__init__(target, options, kernels)
        self._theirs: list[AnyFamily] = [each for each in kernels if issubclass(each, Family)]
        self.isa = isa or best_instruction_set(target)

    @property
    def families(self) -> list[AnyFamily]:
        """A layer goes to the first that takes it."""
        winograd: list[AnyFamily] = [
            FastWinograd if self.options.fast_math else Winograd,
            Winograd1d,
        ]
        products: list[AnyFamily] = [
            DynamicRange,
            Dots,
            Gemm,
            Depthwise,
            OpenDepthwise,
            BatchedGemm,
        ]
        others: list[AnyFamily] = [Pool, Resample, Reduce, Exponentials, Shuffle, Elementwise]
        return self._theirs + winograd * self.options.winograd + products + _COMPOSITES + others

    @property
    def flags(self) -> list[str]:
        return cpu_flags(self.target, self.options.threads)

    @property
    def features(self) -> tuple[str, ...]:
        return self.isa.features if self.options.kernels else ()

    @property
    def rules(self) -> Sequence[Rule]:
        return RULES if self.options.kernels else ()

    def has_kernel_for(self, composite: Op) -> bool:
        return self.options.kernels and is_taken(composite, self.isa, self._theirs + _COMPOSITES)

    def is_small(self, network: Network) -> bool:
        return self.options.kernels and is_too_small_to_share(network, self.isa.lanes)

    def layers(self, context: LoweringContext, network: Network) -> Layers:
        if not self.options.kernels:
            return Layers(context, network)
        return CpuLayers(self.isa, self.families, context, network)

    def variants(self, network: Network) -> Variants:
        """Only products of bytes gain by them."""
        operands = (x for op in walk(network) for x in op.operands)
        if not self.options.kernels or not any(x.type.dtype in (INT8, UINT8) for x in operands):
            return ()
        targets = (replace(self.target, features=each) for each in self.target.extensions)
        return [(x.features, CpuBackend(x, self.options, self.kernels).layers) for x in targets]

    def compile(
        self, module: ir.Module, layers: Collection[str], iree: IreeCompiler, use: Use
    ) -> Compiled:
        if not iree.is_watched:
            iree = replace(iree, flags=[*iree.flags, *haste_flags(module)])
        is_profiled = self.options.profile and layers
        is_pooled = self._is_shared(use) and not use.is_bare and not iree.is_watched
        edits = {} if iree.is_watched else self._edits(module, use)
        with ExitStack() as additions:
            if is_profiled:
                additions.enter_context(probing(module, self.isa, arithmetics(module)))
            if use.is_bare and self.target.features:
                additions.enter_context(guarding(module, self.target))
            if is_pooled:
                additions.enter_context(thread_pool.attachable(module))
            program, files, _ = self._linked(module, iree)
        rows, resumed = list[dict[str, Any]](), list[str]()
        if is_profiled:  # It stops where the dispatches are formed, to read them.
            program = iree.run(program, "--compile-to=flow", "--emit-mlir-bytecode")
            rows, resumed = list(dispatches(program, set(layers))), ["--compile-from=flow"]
        for phase, edit in edits.items():
            flags = *resumed, f"--compile-to={phase}", "--emit-mlir-bytecode"
            edit(program := ir.Module.parse(iree.run(program, *flags, files=files), new_context()))
            resumed = [f"--compile-from={phase}"]
        plain = IreeCompiler(flags=self.flags, cache=iree.cache)
        return Compiled(
            code=iree.run(program, *resumed, files=files),
            target=self.target,
            dispatches=rows,
            clock=plain.run(endless_clock()) if is_profiled and asks_the_time(module) else b"",
        )

    def _is_shared(self, use: Use) -> bool:
        return self.options.threads > 1 and not use.is_small

    def _edits(self, module: ir.Module, use: Use) -> dict[str, Callable[[ir.Module], None]]:
        """By phase. Each costs a run of IREE, which pays for threads and for very short calls."""
        edits: dict[str, Callable[[ir.Module], None]] = {}
        is_straight, has_state = _is_straight(module), "reset" in ir.SymbolTable(module.operation)
        if self._is_shared(use) and not use.is_bare:
            edits[native.PHASE] = partial(thread_pool.add_pool, self.target.architecture)
        is_batched = use.is_small and (has_state or _kernel_calls(module) >= _MANY_KERNELS)
        if is_batched:
            edits[native.PHASE] = batch_commands
        # Calls must take turns on kept intermediates. A Session sees to that; a bare module's
        # callers may not, so only IREE's threads, which need them most, get them there.
        if is_straight and (has_state or (self._is_shared(use) if use.is_bare else is_batched)):
            edits[PHASE] = submit_once
        return edits

    def text(self, module: ir.Module, stage: str, elide: bool, iree: IreeCompiler) -> str:
        if stage != "asm":
            return iree.run(module, *phase_flags(stage, elide)).decode()
        host, files, sources = self._linked(module, iree)
        kernels = objects.assembly(
            [each for each in sources if each.file in files], self._scheduler
        )
        with scratch_folder({}) as folder:
            dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
            replace(iree, cache=NoCache()).run(host, dump, files=files)
            rest = [path.read_bytes() for path in sorted(folder.glob("*.s"))]
        return b"".join([*kernels.values(), *rest]).decode()

    def _linked(
        self, module: ir.Module, iree: IreeCompiler
    ) -> tuple[ir.Module | bytes, dict[str, bytes], list[objects.KernelSource]]:
        """The host program, the object files that it names, and the kernels."""
        if iree.is_watched and not self.target.extensions:
            return module, {}, []
        linker = Linker(module, self.target, RESERVED if self.isa.core.pipeline else ())
        made = objects.compile_objects(linker.sources, iree.cache, self._scheduler)
        return *linker.link(made), linker.sources

    @property
    def _scheduler(self) -> objects.Scheduler | None:
        if not (pipeline := self.isa.core.pipeline):
            return None
        schedule, holder = partial(scheduled, pipeline=pipeline), partial(holding, self.target)
        return objects.Scheduler(name=recipe(pipeline), schedule=schedule, holding=holder)


def _kernel_calls(module: ir.Module) -> int:
    return sum(each.name == "flow.dispatch" for each in host_operations(module.operation))


def _is_straight(module: ir.Module) -> bool:
    """Whether its host program has no loop, branch or call."""
    names = {each.name for each in host_operations(module.operation)}
    return names.isdisjoint(("scf.for", "scf.if", "scf.while", "func.call"))
