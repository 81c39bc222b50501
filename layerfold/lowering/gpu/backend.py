"""The backend for Vulkan GPUs."""

from collections.abc import Collection

from iree.compiler import ir

from layerfold.dialect import Op, storage
from layerfold.lowering.backend import Backend, Compiled, Declined, phase_flags
from layerfold.lowering.emit.builder import new_context
from layerfold.lowering.gpu.requirements import requirements
from layerfold.lowering.gpu.shaders import as_shaders
from layerfold.lowering.gpu.submissions import PHASE, await_each_submission
from layerfold.lowering.gpu.support import refusal
from layerfold.lowering.iree.compiler import IreeCompiler
from layerfold.lowering.iree.failures import blamed
from layerfold.lowering.iree.flags import gpu_flags
from layerfold.lowering.iree.tools import Failure
from layerfold.targets import Gpu

_SHADERS = "executable-targets"


class GpuBackend(Backend[Gpu]):
    """IREE stops at `PHASE`, where we check the limits that it does not and add the waits."""

    @property
    def flags(self) -> list[str]:
        return gpu_flags(self.target)

    def declines(self, op: Op) -> str | None:
        return refusal(self.target, op)

    def compile(self, module: ir.Module, layers: Collection[str], iree: IreeCompiler) -> Compiled:
        checked, needed = self._checked(module, layers, iree)
        return Compiled(code=iree.run(checked, f"--compile-from={PHASE}"), target=needed)

    def text(self, module: ir.Module, stage: str, elide: bool, iree: IreeCompiler) -> str:
        """Its assembly is the dialect `spirv`."""
        if stage == "asm":
            stage, elide = _SHADERS, True
        if stage not in (PHASE, "vm"):
            return iree.run(_with_shaders(module, self.target), *phase_flags(stage, elide)).decode()
        checked, _ = self._checked(module, (), iree)
        if stage == PHASE:
            return storage.text(checked, elide)
        return iree.run(checked, f"--compile-from={PHASE}", *phase_flags(stage, elide)).decode()

    def _checked(
        self, module: ir.Module, layers: Collection[str], iree: IreeCompiler
    ) -> tuple[ir.Module, Gpu]:
        try:
            code = iree.run(
                _with_shaders(module, self.target), f"--compile-to={PHASE}", "--emit-mlir-bytecode"
            )
        except Failure as failure:
            if names := blamed(failure, layers):
                raise Declined(dict.fromkeys(names, str(failure))) from None
            raise
        checked = ir.Module.parse(code, new_context())
        needed = requirements(checked, self.target, layers)
        await_each_submission(checked)
        return checked, needed


def _with_shaders(module: ir.Module, gpu: Gpu) -> ir.Module:
    """The lowered module stays as it is."""
    as_shaders(
        copy := ir.Module.parse(storage.bytecode(module), module.context), gpu.limits.buffer_bytes
    )
    return copy
