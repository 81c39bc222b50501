"""IREE's compiler as one compilation uses it: with the user's flags, and dumping its phases."""

import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from iree.compiler import ir

from layerfold import lowering
from layerfold.dialect import storage
from layerfold.errors import InputError, quoted
from layerfold.files import PathLike, make_folder, replacing
from layerfold.lowering.failures import Failure, explained
from layerfold.lowering.gpu.shaders import as_shaders
from layerfold.lowering.gpu.spirv import PHASE, compile_for_gpu
from layerfold.lowering.gpu.submissions import LAST_PHASE, in_turn
from layerfold.targets import AnyTarget, Gpu

# A Session trusts a model's manifest to say what its code needs.
_RETARGETING = re.compile(
    r"--?iree-(hal-(local-)?target-|llvmcpu-target-(triple|cpu)|vulkan-target)"
)


@dataclass(frozen=True)
class Dump:
    """Saves stages in `folder`, if there is one."""

    folder: PathLike | None = None

    def within(self, name: str) -> "Dump":
        return self if self.folder is None else Dump(Path(self.folder) / name)

    def show(self, stage: str, module: ir.Module) -> None:
        if self.folder is not None:
            self.write(stage, storage.text(module, elide=False).encode())

    def write(self, stage: str, text: bytes) -> None:
        with replacing(make_folder(self.folder or ".") / f"{stage}.mlir") as file:
            file.write(text)


@dataclass(frozen=True)
class Backend:
    threads: int
    flags: Sequence[str] = ()
    dump: Dump = field(default_factory=Dump)

    def __post_init__(self) -> None:
        if not isinstance(self.flags, list | tuple):
            raise InputError("give IREE's flags as a list")
        for flag in self.flags:
            if not (isinstance(flag, str) and re.fullmatch(r"--?\w[^\0]*", flag)):
                raise InputError(f"an IREE flag is --name or --name=value, not {quoted(flag)}")

    def refuse_retargeting(self) -> None:
        if flag := next(filter(_RETARGETING.match, self.flags), None):
            raise InputError(f"{flag} would change the target; name one, or export a .vmfb")

    def run(self, target: AnyTarget, module: ir.Module, *more: str) -> bytes:
        """What `iree-compile` prints, with the user's flags and these."""
        flags = *self.flags, *more
        if self.dump.folder is None:
            return lowering.compile_module(module, target, self.threads, *flags)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                dumping = f"--dump-compilation-phases-to={scratch}"
                return lowering.compile_module(module, target, self.threads, *flags, dumping)
            finally:  # The phases before a failure are the ones that are wanted most.
                for path in Path(scratch).iterdir():
                    number, phase, _ = path.name.split(".")[-3:]
                    self.dump.write(f"iree-{number:0>2}-{phase}", path.read_bytes())

    def text(self, module: ir.Module, target: AnyTarget, stage: str, elide: bool) -> str:
        """As it is lowered, after a phase of IREE, or as assembly. A GPU's is the dialect spirv."""
        self.dump.show("lowered", module)
        if stage == "lowered":
            return storage.text(module, elide)
        module = _for(target, module)
        eliding = ["--mlir-elide-elementsattrs-if-larger=16"] * elide
        if isinstance(target, Gpu) and stage in (PHASE, "hal", "vm", "asm"):
            module, _ = compile_for_gpu(module, target, (), partial(self.run, target))
            if stage in (PHASE, "asm"):
                return storage.text(module, elide or stage == "asm")
            module = in_turn(module, partial(self.run, target))
            if stage == LAST_PHASE:
                return storage.text(module, elide)
            eliding.append(f"--compile-from={LAST_PHASE}")
        elif stage == "asm" and not isinstance(target, Gpu):
            return lowering.assembly(module, target, self.threads, *self.flags)
        return self.run(target, module, f"--compile-to={stage}", *eliding).decode()

    def vmfb(
        self, module: ir.Module, target: AnyTarget, layers: Collection[str] = ()
    ) -> tuple[bytes, AnyTarget]:
        """The code, and as much of `target` as that needs."""
        self.dump.show("lowered", module)
        try:
            if isinstance(target, Gpu):
                compiler = partial(self.run, target)
                module, target = compile_for_gpu(_for(target, module), target, layers, compiler)
                code = compiler(in_turn(module, compiler), f"--compile-from={LAST_PHASE}")
            else:
                code = self.run(target, module)
        except Failure as failure:
            raise explained(failure, layers) from None
        if self.flags and not (code.startswith(b"PK") or code[8:12] == b"IREE"):
            raise InputError("with those IREE flags, no module comes out; `emit` shows a phase")
        return code, target


def _for(target: AnyTarget, module: ir.Module) -> ir.Module:
    """What IREE is given. The lowered module stays as it is."""
    if isinstance(target, Gpu):
        as_shaders(module := ir.Module.parse(storage.bytecode(module), module.context))
    return module
