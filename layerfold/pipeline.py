"""The stages in order: import, optimize, lower, compile.

The compiler's parts are imported where they are used, so a model found in the cache needs none.
"""

import hashlib
from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from layerfold.cache import cached
from layerfold.errors import InputError, unknown
from layerfold.files import PathLike, replacing
from layerfold.importers.options import Options
from layerfold.runtime.model import IREE_VERSION, Model, module_bytes
from layerfold.signature import Arrays, Shapes
from layerfold.sources import File, network_of, opened
from layerfold.targets import Target, check_threads, resolve

if TYPE_CHECKING:
    from layerfold.dialect import Network, Value
    from layerfold.passes.manager import PassRun, Step
    from layerfold.plugins import Plugins
    from layerfold.stages import Compilation

__all__ = ["Stage", "compile", "emit", "export", "load", "optimize", "precompile"]

Targets = str | Target | Sequence[str | Target]


class Stage(StrEnum):
    """A point at which `emit` can show the program. From `input` to `vm`, it is a phase of IREE."""

    NN = auto()
    OPTIMIZED = auto()
    CORE = auto()
    LOWERED = auto()
    INPUT = auto()
    ABI = auto()
    PREPROCESSING = auto()
    GLOBAL_OPTIMIZATION = "global-optimization"
    DISPATCH_CREATION = "dispatch-creation"
    FLOW = auto()
    STREAM = auto()
    EXECUTABLE_SOURCES = "executable-sources"
    EXECUTABLE_CONFIGURATIONS = "executable-configurations"
    EXECUTABLE_TARGETS = "executable-targets"
    HAL = auto()
    VM = auto()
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
    for axes of size 1. If the file has a plugin's ops, call `load_plugin` first.
    """
    options = Options(shapes or {}, signature, stand_ins, validate_shapes, allow_expanded_dims)
    return File.read(path, options).network()


def optimize(
    network: "Network",
    passes: "Step | None" = None,
    *,
    plugins: "Plugins" = (),
    check: bool | Arrays = False,
    after_pass: "Callable[[PassRun], object] | None" = None,
) -> "Network":
    """A new Network that computes the same with less work.

    `passes` are names, rules and passes, which run in order instead of the default. With `check`,
    a rewrite that changes an answer is a `CheckError`; it is true, for seeded noise, or the inputs
    to use. `after_pass` is told what each pass did.
    """
    from layerfold.dialect import Network
    from layerfold.passes.manager import Manager
    from layerfold.plugins import combined

    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    plugin, network = combined(plugins), network.copy()
    Manager(plugin.known, check, after_pass).run(
        plugin.default if passes is None else passes, network
    )
    return network


def compile(
    network: "Network | PathLike",
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
    cache: bool = True,
    signature: str | None = None,
    plugins: "Plugins" = (),
    passes: "Step | None" = None,
    iree_flags: Sequence[str] = (),
    dump: PathLike | None = None,
) -> Model:
    """Compile a Network, a file that `load` reads, or the text of the stage `lowered`.

    `threads` only guides how work is split: the model is right on any number. Without `kernels`,
    every layer takes the portable lowering, for comparison. `plugins` and `passes` are as for
    `optimize`, `iree_flags` go to `iree-compile`, and the folder `dump` gets every Stage's MLIR.
    """
    settings = resolve(target), check_threads(threads), bool(kernels)
    source = opened(network, Options(shapes or {}, signature))

    def build() -> Model:
        job = _compilation(*settings, plugins, passes, iree_flags, dump)
        return job.model(job.lowered(source, bare=False))

    if not cache or iree_flags or dump is not None:  # A flag may name a file, or ask for one.
        return build()
    if not plugins and passes is None:
        given = sorted((name, repr(shape)) for name, shape in (shapes or {}).items())
        if isinstance(source, File):
            return cached([source.content], (source.is_tflite, given, signature, settings), build)
        return cached([source.bytecode()], settings, build)
    # A plugin may read anything, so only what it produces can tell whether it has changed.
    from layerfold.dialect.storage import bytecode

    job = _compilation(*settings, plugins, passes)
    lowered = job.lowered(source, bare=False)
    parts = [job.plugin.source, lowered.source, bytecode(lowered.module), *lowered.imports]
    return cached(parts, (lowered.description, settings), lambda: job.model(lowered))


def export(
    network: "Network | PathLike",
    path: PathLike,
    target: Targets = "host",
    threads: int = 1,
    *,
    shapes: Shapes | None = None,
    kernels: bool = True,
    signature: str | None = None,
    plugins: "Plugins" = (),
    passes: "Step | None" = None,
    iree_flags: Sequence[str] = (),
    dump: PathLike | None = None,
) -> None:
    """Write a bare `.vmfb`, whose `main` runs under IREE's own tools with nothing of ours."""
    job = _compilation(target, threads, kernels, plugins, passes, iree_flags, dump)
    source = opened(network, Options(shapes or {}, signature))
    code = job.vmfb(job.lowered(source, bare=True).module)
    with replacing(path) as file:
        file.write(code)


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
    plugins: "Plugins" = (),
    passes: "Step | None" = None,
    iree_flags: Sequence[str] = (),
    dump: PathLike | None = None,
) -> str:
    """The program as text, after a Stage. `elide` leaves out large constants."""
    if stage not in list(Stage):
        raise InputError(unknown("stage", stage, Stage))
    job = _compilation(target, threads, kernels, plugins, passes, iree_flags, dump)
    source = opened(network, Options(shapes or {}, signature))
    match stage:
        case Stage.NN:
            return network_of(source).text(elide)
        case Stage.OPTIMIZED:
            return job.optimized(network_of(source)).text(elide)
        case Stage.CORE:
            return job.core(network_of(source), bare=True).text(elide)
    return job.text(job.lowered(source, bare=True).module, stage, elide)


def precompile(
    body: "Network",
    inputs: Sequence["Value"],
    target: Targets = "host",
    threads: int = 1,
    *,
    name: str | None = None,
    plugins: "Plugins" = (),
) -> tuple["Value", ...]:
    """Compile `body` now, and call it from a new `pre_compiled` layer that reads `inputs`."""
    from layerfold.dialect import PreCompiled, Value
    from layerfold.dialect.storage import bytecode

    job = _compilation(target, threads, True, plugins)
    body, cpu = network_of(opened(body, Options())), job.target
    if not inputs or not isinstance(inputs[0], Value):
        raise InputError("give the values that the layer reads, as a list")
    module = job.lowered(body, bare=True).module
    digest = hashlib.sha256(bytecode(module) + ascii((cpu, threads)).encode()).hexdigest()
    code = module_bytes(job.vmfb(module, symbol := f"layers_{digest[:24]}"))
    fields = code, f"{symbol}.main", cpu.architecture, IREE_VERSION, ",".join(cpu.features)
    return inputs[0].network.build(PreCompiled, list(inputs), body, *fields, name=name).results


def _compilation(
    target: Targets,
    threads: int,
    kernels: bool,
    plugins: "Plugins",
    passes: "Step | None" = None,
    iree_flags: Sequence[str] = (),
    dump: PathLike | None = None,
) -> "Compilation":
    from layerfold.plugins import combined
    from layerfold.stages import Compilation

    settings = resolve(target), check_threads(threads), bool(kernels)
    return Compilation(*settings, combined(plugins), passes, iree_flags, dump)
