"""The backend for Vulkan GPUs."""

from collections.abc import Collection, Sequence

from iree.compiler import ir

from layerfold.dialect import Network, Op, Rule, storage
from layerfold.lowering.backend import Backend, Compiled, Declined, Use, phase_flags
from layerfold.lowering.emit.builder import new_context
from layerfold.lowering.gpu.attention import FusedAttention, Rotary
from layerfold.lowering.gpu.batched import BatchedGemm
from layerfold.lowering.gpu.blockwise import BlockwiseGemm
from layerfold.lowering.gpu.depthwise import Depthwise
from layerfold.lowering.gpu.elementwise import Elementwise
from layerfold.lowering.gpu.family import AnyFamily, Family
from layerfold.lowering.gpu.gemm import Gemm
from layerfold.lowering.gpu.generic import as_shaders
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.layers import GpuLayers
from layerfold.lowering.gpu.normalization import Exponentials, LayerNorm
from layerfold.lowering.gpu.pooling import Pool
from layerfold.lowering.gpu.reduction import Reduce
from layerfold.lowering.gpu.requirements import bind_whole_words, requirements
from layerfold.lowering.gpu.resize import Resample
from layerfold.lowering.gpu.rules import RULES
from layerfold.lowering.gpu.shader import shared_bytes
from layerfold.lowering.gpu.spirv import binaries, mend
from layerfold.lowering.gpu.support import refusal
from layerfold.lowering.halves import has_halves
from layerfold.lowering.iree.compiler import IreeCompiler
from layerfold.lowering.iree.failures import blamed
from layerfold.lowering.iree.flags import gpu_flags
from layerfold.lowering.iree.submissions import PHASE, submit_once
from layerfold.lowering.iree.tools import Failure
from layerfold.lowering.kernels.planner import is_taken
from layerfold.lowering.layers import Layers, LoweringContext
from layerfold.lowering.profiling import dispatches
from layerfold.targets import Gpu

_SHADERS = "executable-targets"
_COMPOSITES: list[AnyFamily] = [LayerNorm, FusedAttention, Rotary, BlockwiseGemm]


class GpuBackend(Backend[Gpu]):
    """IREE stops at `PHASE`, where we check the limits that it does not, and mend its program."""

    @property
    def isa(self) -> ShaderIsa:
        return ShaderIsa(self.target, self.options.float16 and has_halves(self.target))

    @property
    def families(self) -> list[list[AnyFamily]]:
        """An elementwise layer gets a kernel of its own only if it can follow no other."""
        products: list[AnyFamily] = [Gemm, Depthwise, BatchedGemm]
        return [
            [*self._theirs, *products, Pool, Resample, Reduce, Exponentials, *_COMPOSITES],
            [Elementwise],
        ]

    @property
    def _theirs(self) -> list[AnyFamily]:
        return [each for each in self.kernels if issubclass(each, Family)]

    @property
    def rules(self) -> Sequence[Rule]:
        return RULES if self.options.kernels else ()

    def has_kernel_for(self, composite: Op) -> bool:
        return self.options.kernels and is_taken(composite, self.isa, self._theirs + _COMPOSITES)

    def layers(self, context: LoweringContext, network: Network) -> Layers:
        return GpuLayers(self.isa, self.families * self.options.kernels, context, network)

    @property
    def flags(self) -> list[str]:
        return gpu_flags(self.target)

    def declines(self, op: Op) -> str | None:
        return refusal(self.target, op)

    def compile(
        self, module: ir.Module, layers: Collection[str], iree: IreeCompiler, use: Use
    ) -> Compiled:
        checked, needed = self._checked(shaders := _with_shaders(module, self.isa), layers, iree)
        rows = []
        if self.options.profile and layers:
            flow = iree.run(shaders, "--compile-to=flow", "--emit-mlir-bytecode")
            rows = list(dispatches(flow, set(layers)))
        code = iree.run(checked, f"--compile-from={PHASE}")
        return Compiled(code=code, target=needed, dispatches=rows)

    def text(self, module: ir.Module, stage: str, elide: bool, iree: IreeCompiler) -> str:
        """Its assembly is the dialect `spirv`."""
        if stage == "asm":
            stage, elide = _SHADERS, True
        shaders = _with_shaders(module, self.isa)
        if stage not in (PHASE, "vm"):
            return iree.run(shaders, *phase_flags(stage, elide)).decode()
        checked, _ = self._checked(shaders, (), iree)
        if stage == PHASE:
            return storage.text(checked, elide)
        return iree.run(checked, f"--compile-from={PHASE}", *phase_flags(stage, elide)).decode()

    def _checked(
        self, module: ir.Module, layers: Collection[str], iree: IreeCompiler
    ) -> tuple[ir.Module, Gpu]:
        try:
            code = iree.run(module, f"--compile-to={PHASE}", "--emit-mlir-bytecode")
        except Failure as failure:
            if names := blamed(failure, layers):
                raise Declined(dict.fromkeys(names, str(failure))) from None
            raise
        checked = ir.Module.parse(code, new_context())
        needed = requirements(checked, self.target, layers, shared_bytes(module))
        for binary in binaries(checked):
            mend(binary)
        bind_whole_words(checked)
        submit_once(checked)
        return checked, needed


def _with_shaders(module: ir.Module, isa: ShaderIsa) -> ir.Module:
    """The lowered module stays as it is."""
    as_shaders(copy := ir.Module.parse(storage.bytecode(module), module.context), isa)
    return copy
