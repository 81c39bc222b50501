"""The stages in order: import, optimize, lower, compile.

The compiler's parts are imported where they are used, so a model found in the cache needs none.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from layerfold.cache import cached
from layerfold.errors import FileError, InputError, blaming, unknown
from layerfold.files import PathLike, reading, replacing
from layerfold.importers.options import Options
from layerfold.runtime.model import IREE_VERSION, Model, module_bytes
from layerfold.signature import Shapes, TensorSpec, check_shapes
from layerfold.targets import Target, check_threads, resolve

if TYPE_CHECKING:
    from layerfold.dialect import Network, Value

__all__ = ["Stage", "compile", "emit", "export", "load", "precompile"]

Targets = str | Target | Sequence[str | Target]

_SUFFIXES = (".tflite", ".mlir", ".mlirbc", ".lfm")


class Stage(StrEnum):
    """A point in the pipeline at which `emit` can show the program."""

    NN = auto()
    OPTIMIZED = auto()
    LOWERED = auto()
    ASM = auto()


def load(
    path: PathLike,
    shapes: Shapes | None = None,
    *,
    signature: str | None = None,
    stand_ins: bool = False,
    validate_shapes: bool = False,
    allow_expanded_dims: bool = False,
) -> "Network":
    """Read a `.tflite`, `.mlir` or `.mlirbc` file, or the network that a `.lfm` was built from.

    `shapes` gives inputs their shapes, by name. Only a TFLite model's can be changed.
    `signature` picks one of a TFLite model's, instead of its main graph. With `stand_ins`, an
    operator that layerfold lacks becomes a `stand_in` layer. `validate_shapes` holds a TFLite
    model to the shapes that it declares, as MLIR always is, and `allow_expanded_dims` does so but
    for axes of size 1.
    """
    options = Options(shapes or {}, signature, stand_ins, validate_shapes, allow_expanded_dims)
    return _parse(path, _read(path), options)


def compile(
    network: "Network | PathLike",
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
    cache: bool = True,
    signature: str | None = None,
) -> Model:
    """Compile a Network, or any file that `load` reads, for `Session`.

    `threads` only guides how work is split: the model is right on any number. Without `kernels`,
    every layer takes the portable lowering, for comparison.
    """
    settings = _Settings.checked(target, threads, kernels)
    if _is_path(network):
        source, kind = _read(network), Path(network).suffix.lower()
    else:
        source, kind = _network(network, shapes).bytecode(), ".mlirbc"

    def build() -> Model:
        if _is_path(network):
            return _build(_parse(network, source, Options(shapes or {}, signature)), settings)
        return _build(_network(network, shapes, signature), settings)

    given = sorted((name, repr(shape)) for name, shape in (shapes or {}).items())
    return cached(source, (kind, given, signature, settings), build) if cache else build()


def export(
    network: "Network | PathLike",
    path: PathLike,
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
    signature: str | None = None,
) -> None:
    """Write a bare `.vmfb`, whose `main` runs under IREE's own tools with nothing of ours."""
    settings = _Settings.checked(target, threads, kernels)
    module = _compile(_core(_network(network, shapes, signature)), settings, bare=True)
    with replacing(path) as file:
        file.write(module)


def emit(
    network: "Network | PathLike",
    stage: Stage | str,
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
    elide: bool = False,
    signature: str | None = None,
) -> str:
    """The program as text, after a Stage. `elide` leaves out large constants."""
    from layerfold.dialect.storage import text
    from layerfold.lowering import assembly
    from layerfold.passes import optimize

    if stage not in list(Stage):
        raise InputError(unknown("stage", stage, Stage))
    settings = _Settings.checked(target, threads, kernels)
    network = _network(network, shapes, signature)
    if stage in (Stage.NN, Stage.OPTIMIZED):
        return (network if stage == Stage.NN else optimize(network)).text(elide)
    module = _lower(_core(network), settings, bare=True)
    if stage == Stage.LOWERED:
        return text(module, elide)
    return assembly(module, settings.target, settings.threads)


def precompile(
    body: "Network",
    inputs: Sequence["Value"],
    target: Targets = "host",
    threads: int = 1,
    *,
    name: str | None = None,
) -> tuple["Value", ...]:
    """Compile `body` now, and call it from a new `pre_compiled` layer that reads `inputs`."""
    from layerfold.dialect import PreCompiled, Value

    settings, body = _Settings.checked(target, threads, True), _network(body)
    if not inputs or not isinstance(inputs[0], Value):
        raise InputError("give the values that the layer reads, as a list")
    symbol = f"layers_{hashlib.sha256(body.bytecode() + ascii(settings).encode()).hexdigest()[:24]}"
    module, cpu = module_bytes(_compile(_core(body), settings, True, symbol)), settings.target
    fields = module, f"{symbol}.main", cpu.architecture, IREE_VERSION, ",".join(cpu.features)
    return inputs[0].network.build(PreCompiled, list(inputs), body, *fields, name=name).results


@dataclass(frozen=True)
class _Settings:
    target: Target
    threads: int
    kernels: bool

    @classmethod
    def checked(cls, target: Targets, threads: int, kernels: bool) -> "_Settings":
        return cls(resolve(target), check_threads(threads), bool(kernels))


def _is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def _read(path: PathLike) -> bytes:
    if not _is_path(path):
        raise InputError(f"expected the path of a model, but got {type(path).__name__}")
    with reading(path) as file:
        if (suffix := Path(path).suffix.lower()) not in _SUFFIXES:
            raise FileError(unknown("kind of model", suffix, _SUFFIXES))
        content = file.read()
    return Model.load(path).source if suffix == ".lfm" else content


def _parse(path: PathLike, content: bytes, options: Options) -> "Network":
    from layerfold.dialect import Network
    from layerfold.importers.tflite import import_tflite

    with blaming(path):
        if Path(path).suffix.lower() == ".tflite":
            return import_tflite(content, options)
        network = Network.parse(content, options.allow_expanded_dims)
        return _network(network, options.shapes, options.signature)


def _network(
    network: "Network | PathLike", shapes: Shapes | None = None, signature: str | None = None
) -> "Network":
    from layerfold.dialect import Network

    if _is_path(network):
        return load(network, shapes, signature=signature)
    if not isinstance(network, Network):
        raise InputError(f"expected a Network or a path, but got {type(network).__name__}")
    if signature is not None:
        raise InputError("only a TFLite model has signatures")
    check_shapes(_specs(network.inputs), shapes or {})
    return network


def _specs(values: Mapping[str, Any]) -> tuple[TensorSpec, ...]:
    return tuple(value.type.spec(name) for name, value in values.items())


def _core(network: "Network", caller: Target | None = None) -> "Network":
    """In the layers that are lowered. It keeps only the precompiled ones that `caller` can call."""
    from layerfold.dialect import PreCompiled
    from layerfold.dialect.control import refuse_stand_ins
    from layerfold.passes import to_core

    def is_callable(op: PreCompiled) -> bool:
        if caller is None or (op.architecture, op.iree_version) != (
            caller.architecture,
            IREE_VERSION,
        ):
            return False
        return set(op.features.split(",")) <= {"", *caller.features}

    if not network.outputs and not network.states:
        raise InputError("the network has no outputs; name one with `network.output`")
    refuse_stand_ins(network)
    return to_core(network, is_callable)


def _lower(core: "Network", settings: _Settings, bare: bool, name: str | None = None) -> Any:
    from layerfold.lowering import lower
    from layerfold.lowering.kernels import best_instruction_set

    isa = best_instruction_set(settings.target) if settings.kernels else None
    return lower(core, isa, settings.threads, bare, name)


def _compile(core: "Network", settings: _Settings, bare: bool, name: str | None = None) -> bytes:
    from layerfold.lowering import compile_module

    return compile_module(_lower(core, settings, bare, name), settings.target, settings.threads)


def _build(network: "Network", settings: _Settings) -> Model:
    from layerfold.dialect import PreCompiled, walk

    core = _core(network, settings.target)
    module = module_bytes(_compile(core, settings, bare=False))
    called = {
        op.function: op.module for op in walk(core, groups=False) if isinstance(op, PreCompiled)
    }
    imports = tuple(module_bytes(each.tobytes()) for each in called.values())
    signature = _specs(network.inputs), _specs(network.outputs)
    return Model(*signature, settings.target, module, source=network.bytecode(), imports=imports)
