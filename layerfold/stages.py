"""One compilation: from a source through the passes and the lowering, to IREE's module."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from iree.compiler import ir

from layerfold import lowering
from layerfold.dialect import Network, Op, PreCompiled, Value, rule, storage, walk
from layerfold.dialect.control import refuse_stand_ins
from layerfold.errors import FileError, InputError, blaming, quoted
from layerfold.files import PathLike, replacing
from layerfold.lowering.custom import claimant
from layerfold.lowering.description import Description, read_lowered
from layerfold.lowering.kernels import best_instruction_set
from layerfold.lowering.kernels.registry import pad_wide_windows
from layerfold.passes import pipelines
from layerfold.passes.manager import Manager, Step
from layerfold.plugins import Plugin
from layerfold.runtime.model import IREE_VERSION, Model, module_bytes
from layerfold.signature import check_shapes
from layerfold.sources import File, network_of
from layerfold.targets import Target

# A Session trusts a model's manifest to say what CPU its code needs.
_RETARGETING = re.compile(r"--?iree-(hal-(local-)?target-|llvmcpu-target-(triple|cpu))")


class Lowered(NamedTuple):
    """`source` is what a `.lfm` keeps; `imports` are the modules of its precompiled layers."""

    module: ir.Module
    description: Description
    source: bytes = b""
    imports: Sequence[bytes] = ()


@dataclass(frozen=True)
class Compilation:
    target: Target
    threads: int
    kernels: bool = True
    plugin: Plugin = field(default_factory=Plugin)
    passes: Step | None = None
    iree_flags: Sequence[str] = ()
    dump: PathLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.iree_flags, list | tuple):
            raise InputError("give IREE's flags as a list")
        for flag in self.iree_flags:
            if not (isinstance(flag, str) and re.fullmatch(r"--?\w[^\0]*", flag)):
                raise InputError(f"an IREE flag is --name or --name=value, not {quoted(flag)}")

    def optimized(self, network: Network) -> Network:
        self._show("nn", network.module)
        network = network.copy()
        Manager(self.plugin.known).run(self._steps, network)
        self._show("optimized", network.module)
        return network

    @property
    def _steps(self) -> Step:
        return self.plugin.default if self.passes is None else self.passes

    def core(self, network: Network, bare: bool) -> Network:
        """In the layers that are lowered. A bare module can call no other."""

        @rule
        def compile_anew(op: PreCompiled) -> list[Value] | None:
            """pre_compiled(x) -> body(x), when its module cannot be called."""
            same = (op.architecture, op.iree_version) == (self.target.architecture, IREE_VERSION)
            if not bare and same and set(op.features.split(",")) <= {"", *self.target.features}:
                return None
            return op.network.inline(op.body, op.inputs)

        def is_claimed(op: Op) -> bool:
            return claimant(self.plugin.lowerings, op) is not None

        if not network.outputs and not network.states:
            raise InputError("the network has no outputs; name one with `network.output`")
        network, manager = self.optimized(network), Manager(self.plugin.known)
        refuse_stand_ins(network)
        also = [compile_anew, *[pad_wide_windows] * self.kernels]
        # A pipeline that leaves our folding out is taken at its word.
        tidy = any(each.name == "fold" for each in manager.leaves(self._steps))
        manager.run(pipelines.to_core(also, is_claimed, tidy), network)
        self._show("core", network.module)
        return network

    def lowered(self, source: Network | File, bare: bool) -> Lowered:
        if isinstance(source, File) and source.is_lowered:
            with blaming(source.path):
                if self.passes is not None or source.options.signature is not None:
                    raise InputError("it is already lowered, so no pass or signature applies")
                module, description = read_lowered(source.content, self.target, bare)
                check_shapes(description.inputs, source.options.shapes)
            return Lowered(module, description, source.content)
        network = network_of(source)
        core = self.core(network, bare)
        isa = best_instruction_set(self.target) if self.kernels else None
        module = lowering.lower(core, isa, self.threads, bare, self.plugin.lowerings)
        inputs, outputs = (
            tuple(x.type.spec(name) for name, x in side.items())
            for side in (core.inputs, core.outputs)
        )
        description = Description(inputs, outputs, self.target.name, isa.features if isa else ())
        if bare:
            description.write(module)
        self._show("lowered", module)
        called = (op for op in walk(core, groups=False) if isinstance(op, PreCompiled))
        imports = list({op.function: op.module.tobytes() for op in called}.values())
        return Lowered(module, description, b"" if bare else network.bytecode(), imports)

    def through_iree(self, module: ir.Module, *more: str) -> bytes:
        """What `iree-compile` prints, with the user's flags and these."""
        flags = *self.iree_flags, *more
        if self.dump is None:
            return lowering.compile_module(module, self.target, self.threads, *flags)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                dumping = f"--dump-compilation-phases-to={scratch}"
                return lowering.compile_module(module, self.target, self.threads, *flags, dumping)
            finally:  # The phases before a failure are the ones that are wanted most.
                for path in Path(scratch).iterdir():
                    number, phase, _ = path.name.split(".")[-3:]
                    self._write(f"iree-{number:0>2}-{phase}", path.read_bytes())

    def text(self, module: ir.Module, stage: str, elide: bool) -> str:
        """As it is lowered, after a phase of IREE, or as assembly."""
        if stage == "lowered":
            return storage.text(module, elide)
        if stage == "asm":
            return lowering.assembly(module, self.target, self.threads, *self.iree_flags)
        flags = f"--compile-to={stage}", *["--mlir-elide-elementsattrs-if-larger=16"] * elide
        return self.through_iree(module, *flags).decode()

    def vmfb(self, module: ir.Module, symbol: str | None = None) -> bytes:
        """`symbol` names the module, for another that calls it."""
        if symbol:
            module.operation.attributes["sym_name"] = ir.StringAttr.get(symbol, module.context)
        code = self.through_iree(module)
        if self.iree_flags and not (code.startswith(b"PK") or code[8:12] == b"IREE"):
            raise InputError("with those IREE flags, no module comes out; `emit` shows a phase")
        return code

    def model(self, lowered: Lowered) -> Model:
        if flag := next(filter(_RETARGETING.match, self.iree_flags), None):
            raise InputError(f"{flag} would change the target; name one, or export a .vmfb")
        code, signature = module_bytes(self.vmfb(lowered.module)), lowered.description[:2]
        imports = tuple(map(module_bytes, lowered.imports))
        return Model(*signature, self.target, code, source=lowered.source, imports=imports)

    def _show(self, stage: str, module: ir.Module) -> None:
        if self.dump is not None:
            self._write(stage, storage.text(module, elide=False).encode())

    def _write(self, stage: str, text: bytes) -> None:
        folder = Path(self.dump or ".")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"{folder}: cannot make it a folder: {error.strerror}") from None
        with replacing(folder / f"{stage}.mlir") as file:
            file.write(text)
