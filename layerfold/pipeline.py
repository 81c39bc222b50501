"""The stages in order: import, optimize, lower, compile.

The compiler's parts are imported where they are used, so a model found in the cache needs none.
"""

import hashlib
from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from layerfold.cache import cached
from layerfold.errors import InputError, blaming, unknown
from layerfold.files import PathLike, as_path, replace_folder, replacing
from layerfold.importers.options import Options
from layerfold.runtime.model import IREE_VERSION, Executable, Model, Placed
from layerfold.runtime.plan import listed_files
from layerfold.signature import Arrays, Shapes
from layerfold.sources import File, opened
from layerfold.targets import AnyTarget, Target, Targets, check_threads, preferences

if TYPE_CHECKING:
    from layerfold.building import Build
    from layerfold.dialect import Network, Value
    from layerfold.passes.manager import PassRun, Step
    from layerfold.plugins import Plugins

__all__ = ["Stage", "compile", "emit", "export", "load", "optimize", "place", "precompile"]

_PLAN = "plan.json"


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
    """Read a `.tflite`, `.onnx`, NNAPI `.json`, `.mlir` or `.mlirbc` file, or a `.lfm`'s network.

    `shapes` gives inputs their shapes, by name. Those of MLIR cannot be changed.
    `signature` picks one of a TFLite model's, instead of its main graph. With `stand_ins`, an
    operator that layerfold lacks becomes a `stand_in` layer. `validate_shapes` holds a
    model to the shapes that it declares, as MLIR always is, and `allow_expanded_dims` does so but
    for axes of size 1. If the file has a plugin's ops, call `load_plugin` first.
    """
    options = Options(shapes or {}, signature, stand_ins, validate_shapes, allow_expanded_dims)
    return File.read(path, options).importer()()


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
    float16: bool = False,
    winograd: bool = True,
    profile: bool = False,
) -> Model:
    """Compile a Network, a file that `load` reads, or the text of the stage `lowered`.

    Several targets are an order of preference. `threads` only guides how work is split: the model
    is right on any number. Without `kernels`, every layer takes the portable lowering, for
    comparison. With `float16`, targets that have it compute float32 layers in it. `plugins` and
    `passes` are as for `optimize`, `iree_flags` go to `iree-compile`, and the folder `dump` gets
    every Stage's MLIR. With `profile`, the same code comes with what `bench --profile` needs.
    Without `winograd`, float 3x3 convolutions are summed as they are defined.
    """
    settings = _Settings.of(target, threads, kernels, float16, winograd=winograd)
    source = opened(network, Options(shapes or {}, signature))
    if isinstance(source, File) and not source.is_whole:  # Its bytes cannot stand for it.
        source = source.network()

    def finish(job: "Build") -> Model:
        return job.for_profiling(job.model()) if profile else job.model()

    def build() -> Model:
        return finish(_build(source, settings, plugins, passes, iree_flags, dump))

    if not cache or iree_flags or dump is not None:  # A flag may name a file, or ask for one.
        return build()
    key = settings, bool(profile)
    if not (plugins or (isinstance(source, File) and source.recipe.plugins)) and passes is None:
        given = sorted((name, repr(shape)) for name, shape in (shapes or {}).items())
        if isinstance(source, File):
            read = source.format, given, signature, source.kept_metadata
            return cached([source.content], (read, key), build)
        return cached([source.bytecode()], key, build)
    # A plugin may read anything, so only what it produces can tell whether it has changed.
    from layerfold.dialect.storage import bytecode

    job = _build(source, settings, plugins, passes)
    parts = job.program.parts
    keys = [
        job.compilation.plugin.source,
        job.stored_source,
        *(bytecode(part.module) for part in parts),
    ]
    keys += [each for part in parts for each in part.imports]
    wiring = job.program[:2], job.program.split.sinks, [part[2:4] for part in parts]
    return cached(keys, (wiring, key, job.compilation.recipe, job.metadata), lambda: finish(job))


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
    float16: bool = False,
    winograd: bool = True,
) -> None:
    """Write bare modules, whose `main` runs under IREE's own tools with nothing of ours.

    `path` is a `.vmfb` file, for a model of one part, or a folder for the parts and their plan.
    In a folder, only the files that an earlier plan lists are replaced.
    """
    settings = _Settings.of(target, threads, kernels, float16, True, winograd)
    source = opened(network, Options(shapes or {}, signature))
    job = _build(source, settings, plugins, passes, iree_flags, dump)
    if as_path(path).suffix.lower() != ".vmfb":
        plan = job.plan()
        replace_folder(path, Executable(*job.program[:2], plan).files(_PLAN), _PLAN, listed_files)
    elif (count := len(job.settled().parts)) > 1:
        raise InputError(f"the model has {count} parts, a module each; name a folder, not a .vmfb")
    else:
        code = job.plan().parts[0].module
        with replacing(path) as file:
            file.write(code.data)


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
    float16: bool = False,
    winograd: bool = True,
) -> str:
    """The program as text, after a Stage. `elide` leaves out large constants.

    From `lowered` on, each part has a text of its own, and lines of `// -----` separate them.
    """
    if stage not in list(Stage):
        raise InputError(unknown("stage", stage, Stage))
    settings = _Settings.of(target, threads, kernels, float16, True, winograd)
    source = opened(network, Options(shapes or {}, signature))
    job = _build(source, settings, plugins, passes, iree_flags, dump)
    match stage:
        case Stage.NN:
            return job.network.text(elide)
        case Stage.OPTIMIZED:
            return job.compilation.optimized(job.network).text(elide)
        case Stage.CORE:
            return job.compilation.placed(job.core, {}).network.text(elide)
    # With one target, what fails to compile is what its author most wants to see.
    program = job.settled() if len(settings.targets) > 1 else job.program
    return "// -----\n".join(
        job.backend_for(program, part).text(part.module, part.target, stage, elide)
        for part in program.parts
    )


def place(
    network: "Network | PathLike",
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
    float16: bool = False,
    winograd: bool = True,
) -> tuple[Placed, ...]:
    """Where `compile` would put each layer, in the order that they run, and why not elsewhere."""
    settings = _Settings.of(target, threads, kernels, float16, winograd=winograd)
    source = opened(network, Options(shapes or {}, signature))
    return _build(source, settings, plugins, passes, iree_flags, dump).placement()


def precompile(
    body: "Network",
    inputs: Sequence["Value"],
    target: Targets = "host",
    threads: int = 1,
    *,
    name: str | None = None,
    plugins: "Plugins" = (),
) -> tuple["Value", ...]:
    """Compile `body` now for a CPU, and call it from a `pre_compiled` layer that reads `inputs`."""
    from layerfold.dialect import PreCompiled, Value
    from layerfold.dialect.storage import bytecode, rename

    settings = _Settings.of(target, threads, bare=True)
    if not isinstance(cpu := settings.targets[0], Target):
        raise InputError(f"a layer is precompiled for a CPU, not for {cpu.name}")
    job = _build(opened(body, Options()), settings._replace(targets=(cpu,)), plugins)
    if not inputs or not isinstance(inputs[0], Value):
        raise InputError("give the values that the layer reads, as a list")
    module = job.program.parts[0].module
    digest = hashlib.sha256(bytecode(module) + ascii((cpu, threads)).encode()).hexdigest()
    rename(module, symbol := f"layers_{digest[:24]}")
    code = job.plan().parts[0].module
    fields = code, f"{symbol}.main", cpu.architecture, IREE_VERSION, ",".join(cpu.features)
    network = inputs[0].network
    return network.build(PreCompiled, list(inputs), job.network, *fields, name=name).results


class _Settings(NamedTuple):
    targets: tuple[AnyTarget, ...]
    threads: int
    kernels: bool
    float16: bool
    bare: bool
    winograd: bool

    @classmethod
    def of(
        cls,
        target: Targets,
        threads: int,
        kernels: bool = True,
        float16: bool = False,
        bare: bool = False,
        winograd: bool = True,
    ) -> "_Settings":
        return cls(
            preferences(target),
            check_threads(threads),
            bool(kernels),
            bool(float16),
            bare,
            bool(winograd),
        )


def _build(
    source: "Network | File",
    settings: _Settings,
    plugins: "Plugins",
    passes: "Step | None" = None,
    iree_flags: Sequence[str] = (),
    dump: PathLike | None = None,
) -> "Build":
    from layerfold.backend import Dump
    from layerfold.building import Build
    from layerfold.plugins import combined
    from layerfold.stages import Compilation

    plugin = combined(plugins)
    if isinstance(source, File):
        with blaming(source.path):
            source.recipe.require_plugins(plugin.names)
    return Build(source, Compilation(*settings, plugin, passes, Dump(dump)), iree_flags)
