"""The stages in order: import, optimize, lower, compile.

The compiler's parts are imported where they are used, so a model found in the cache needs none.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from layerfold.cache import cached
from layerfold.errors import FileError, InputError, blaming, unknown
from layerfold.files import PathLike, reading, replacing
from layerfold.runtime.model import Model, module_bytes
from layerfold.signature import Shapes, TensorSpec, check_shapes
from layerfold.targets import Target, check_threads, resolve

if TYPE_CHECKING:
    from layerfold.dialect import Network

__all__ = ["Stage", "compile", "emit", "export", "load"]

Targets = str | Target | Sequence[str | Target]

_SUFFIXES = (".tflite", ".mlir", ".mlirbc", ".lfm")


class Stage(StrEnum):
    """A point in the pipeline at which `emit` can show the program."""

    NN = auto()
    OPTIMIZED = auto()
    LOWERED = auto()
    ASM = auto()


def load(path: PathLike, shapes: Shapes | None = None) -> "Network":
    """Read a `.tflite`, `.mlir` or `.mlirbc` file, or the network that a `.lfm` was built from.

    `shapes` gives inputs their shapes, by name. Only a TFLite model's can be changed.
    """
    return _parse(path, _read(path), shapes or {})


def compile(
    network: "Network | PathLike",
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
    cache: bool = True,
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
            return _build(_parse(network, source, shapes or {}), settings)
        return _build(_network(network, shapes), settings)

    given = sorted((name, repr(shape)) for name, shape in (shapes or {}).items())
    return cached(source, (kind, given, settings), build) if cache else build()


def export(
    network: "Network | PathLike",
    path: PathLike,
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
) -> None:
    """Write a bare `.vmfb`, whose `main` runs under IREE's own tools with nothing of ours."""
    settings = _Settings.checked(target, threads, kernels)
    module = _compile(_network(network, shapes), settings, bare=True)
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
) -> str:
    """The program as text, after a Stage. `elide` leaves out large constants."""
    from layerfold.dialect.storage import text
    from layerfold.lowering import assembly
    from layerfold.passes import optimize

    if stage not in list(Stage):
        raise InputError(unknown("stage", stage, Stage))
    settings = _Settings.checked(target, threads, kernels)
    network = _network(network, shapes)
    if stage in (Stage.NN, Stage.OPTIMIZED):
        return (network if stage == Stage.NN else optimize(network)).text(elide)
    module = _lower(network, settings, bare=True)
    if stage == Stage.LOWERED:
        return text(module, elide)
    return assembly(module, settings.target, settings.threads)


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


def _parse(path: PathLike, content: bytes, shapes: Shapes) -> "Network":
    from layerfold.dialect import Network
    from layerfold.importers.tflite import import_tflite

    with blaming(path):
        if Path(path).suffix.lower() == ".tflite":
            return import_tflite(content, shapes)
        return _network(Network.parse(content), shapes)


def _network(network: "Network | PathLike", shapes: Shapes | None) -> "Network":
    from layerfold.dialect import Network

    if _is_path(network):
        return load(network, shapes)
    if not isinstance(network, Network):
        raise InputError(f"expected a Network or a path, but got {type(network).__name__}")
    check_shapes(_specs(network.inputs), shapes or {})
    return network


def _specs(values: Mapping[str, Any]) -> tuple[TensorSpec, ...]:
    return tuple(value.type.spec(name) for name, value in values.items())


def _lower(network: "Network", settings: _Settings, bare: bool) -> Any:
    from layerfold.lowering import lower
    from layerfold.lowering.kernels import best_instruction_set
    from layerfold.passes import optimize

    if not network.outputs:
        raise InputError("the network has no outputs; name one with `network.output`")
    isa = best_instruction_set(settings.target) if settings.kernels else None
    core = optimize(optimize(network, ["decompose"]))
    return lower(core, isa, settings.threads, bare)


def _compile(network: "Network", settings: _Settings, bare: bool) -> bytes:
    from layerfold.lowering import compile_module

    return compile_module(_lower(network, settings, bare), settings.target, settings.threads)


def _build(network: "Network", settings: _Settings) -> Model:
    module = module_bytes(_compile(network, settings, bare=False))
    signature = _specs(network.inputs), _specs(network.outputs)
    return Model(*signature, settings.target, module, source=network.bytecode())
