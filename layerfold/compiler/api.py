"""The public functions. Those that compile take the fields of `CompileOptions` as keywords."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, TypeVar

from layerfold.compiler.cache import cached
from layerfold.compiler.options import CompileOptions
from layerfold.compiler.sources import ModelSource, Source, as_source, read_source
from layerfold.errors import InputError, unknown
from layerfold.importers.options import ImportOptions
from layerfold.runtime import profiling
from layerfold.runtime.model import IREE_VERSION, Executable, Model, Placed
from layerfold.runtime.plan import PLAN, listed_files
from layerfold.support.files import PathLike, as_path, replace_folder, replacing
from layerfold.support.noise import given_or_noise
from layerfold.support.signature import Arrays, Shapes
from layerfold.targets import Targets, preferences

if TYPE_CHECKING:
    from layerfold.compiler.build import Build
    from layerfold.compiler.plugins import Plugins
    from layerfold.dialect import Network, Value
    from layerfold.lowering.scheduling import LayerPlan
    from layerfold.passes.manager import PassRun, Step
    from layerfold.support.schedule import Schedule

__all__ = [
    "Stage",
    "compile",
    "emit",
    "export",
    "load",
    "optimize",
    "place",
    "plans",
    "precompile",
    "profile",
    "time_layer",
    "tune",
]

Public = TypeVar("Public", bound=Callable[..., Any])

# An exported folder names no weights, so its plan is still as the first format had it.
_PLAN_VERSION = 1


def _with_options(function: Public) -> Public:
    """Show the fields of CompileOptions in its signature, in place of its `**options`."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    options = inspect.signature(CompileOptions).parameters.values()
    others = [each for each in options if each.name not in signature.parameters]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *others])
    return function


class Stage(StrEnum):
    """A point at which `emit` can show the program. From `input` to `vm`, it is a phase of IREE."""

    NN = auto()
    OPTIMIZED = auto()
    CORE = auto()
    LINALG = auto()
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
    path: Source,
    shapes: Shapes | None = None,
    *,
    signature: str | None = None,
    stand_ins: bool = False,
    validate_shapes: bool = False,
    allow_expanded_dims: bool = False,
) -> "Network":
    """Read a `.tflite`, `.onnx`, `.armnn`, NNAPI `.json`, `.mlir`, `.mlirbc` or `.lfm` file.

    In place of a path, it takes a file's bytes or an `onnx.ModelProto`. `shapes` gives inputs their
    shapes, by name, with text for a size that is open; and open sizes a number, by their names.
    `signature` picks one of a TFLite model's, instead of its main graph. With `stand_ins`, an
    operator that layerfold lacks becomes a `stand_in` layer. `validate_shapes` holds a
    model to the shapes that it declares, as MLIR always is, and `allow_expanded_dims` does so but
    for axes of size 1. If the file has a plugin's ops, call `load_plugin` first.
    """
    options = ImportOptions(
        shapes=shapes or {},
        signature=signature,
        stand_ins=stand_ins,
        validate_shapes=validate_shapes,
        allow_expanded_dims=allow_expanded_dims,
    )
    return read_source(path, options).network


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
    from layerfold.compiler.plugins import combined
    from layerfold.dialect import Network
    from layerfold.passes.manager import Manager

    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    plugin, network = combined(plugins), network.copy()
    Manager(plugin.known, check, after_pass).run(plugin.steps(passes), network)
    return network


@_with_options
def compile(
    network: "Network | Source", target: Targets = "host", threads: int = 1, **options: Any
) -> Model:
    """Compile a Network, a file that `load` reads, or the text of the stage `lowered`."""
    chosen = CompileOptions(target, threads, **options)
    source = as_source(network, chosen.importing)
    if chosen.cache and (key := chosen.key):
        return cached([source.digest(), key.encode()], lambda: _build(source, chosen).model())
    return _build(source, chosen).model()


@_with_options
def export(
    network: "Network | Source",
    path: PathLike,
    target: Targets = "host",
    threads: int = 1,
    **options: Any,
) -> None:
    """Write bare modules, whose `main` runs under IREE's own tools with nothing of ours.

    `path` is a `.vmfb` file, for a model of one part, or a folder for the parts and their plan.
    In a folder, only the files that an earlier plan lists are replaced.
    """
    is_folder = as_path(path).suffix.lower() != ".vmfb"
    build = _bare(network, CompileOptions(target, threads, **options))
    lowered = build.settled()
    if is_folder:
        whole = Executable(inputs=lowered.inputs, outputs=lowered.outputs, plan=build.plan())
        replace_folder(path, whole.contents(PLAN, _PLAN_VERSION).files, PLAN, listed_files)
    elif (count := len(lowered.parts)) > 1:
        raise InputError(f"the model has {count} parts, a module each; name a folder, not a .vmfb")
    else:
        (part,) = build.plan().parts
        with replacing(path) as file:
            file.write(part.module.data)


@_with_options
def emit(
    network: "Network | Source",
    stage: Stage | str,
    target: Targets = "host",
    threads: int = 1,
    *,
    elide: bool = False,
    **options: Any,
) -> str:
    """The program as text, after a Stage. `elide` leaves out large constants.

    `linalg` is the whole model in upstream MLIR's dialects, for other tools. From `lowered` on,
    each part has a text of its own, and lines of `// -----` separate them.
    """
    if stage not in list(Stage):
        raise InputError(unknown("stage", stage, Stage))
    chosen = CompileOptions(target, threads, **options)
    build = _bare(network, replace(chosen, kernels=False) if stage == Stage.LINALG else chosen)
    match stage:
        case Stage.LINALG:
            return build.upstream(elide)
        case Stage.NN:
            return build.network.text(elide)
        case Stage.OPTIMIZED:
            return build.optimized.text(elide)
        case Stage.CORE:
            return build.assignment().network.text(elide)
    return build.text(stage, elide)


@_with_options
def place(
    network: "Network | Source", target: Targets = "host", threads: int = 1, **options: Any
) -> tuple[Placed, ...]:
    """Where `compile` would put each layer, in the order that they run, and why not elsewhere."""
    chosen = CompileOptions(target, threads, **options)
    return _build(as_source(network, chosen.importing), chosen).placement()


@_with_options
def plans(
    network: "Network | Source", target: Targets = "host", threads: int = 1, **options: Any
) -> "dict[str, LayerPlan]":
    """What `compile` would choose for each layer that has a kernel, and what else it could."""
    chosen = CompileOptions(target, threads, **options)
    return _build(as_source(network, chosen.importing), chosen).planned().plans


@_with_options
def profile(
    network: "Network | Source",
    target: Targets = "host",
    threads: int = 1,
    *,
    inputs: Arrays | None = None,
    **options: Any,
) -> list[profiling.Step]:
    """The time of each dispatch, on these `inputs` or on noise."""
    model = compile(network, target, threads, **options | {"profile": True})
    return profiling.profile(model, given_or_noise(model.inputs, inputs), threads)


@_with_options
def time_layer(
    network: "Network | Source",
    layer: str,
    target: Targets = "host",
    threads: int = 1,
    **options: Any,
) -> profiling.Step:
    """Time one layer alone, with its weights, its post-ops and its kernel."""
    from layerfold.compiler.timing import timed_alone

    chosen = CompileOptions(target, threads, **options)
    return timed_alone(_build(as_source(network, chosen.importing), chosen), layer)


@_with_options
def tune(
    network: "Network | Source",
    target: Targets = "host",
    threads: int = 1,
    *,
    seconds: float = 60,
    inputs: Arrays | None = None,
    after_round: "Callable[[Schedule], object] | None" = None,
    **options: Any,
) -> "Schedule":
    """A schedule under which the model is measurably faster on this machine, if it finds one.

    It goes on from any `schedule`, and from where an earlier call left that. `after_round` is given
    the result so far.
    """
    from layerfold.compiler.tuning import Tuner

    chosen = replace(CompileOptions(target, threads, **options), profile=True)
    build = _build(as_source(network, chosen.importing), chosen)
    return Tuner(build, seconds, inputs).run(after_round or id)


@_with_options
def precompile(
    body: "Network",
    inputs: Sequence["Value"],
    target: Targets = "host",
    threads: int = 1,
    *,
    name: str | None = None,
    **options: Any,
) -> tuple["Value", ...]:
    """Compile `body` now for a CPU, and call it from a `pre_compiled` layer that reads `inputs`."""
    from layerfold.dialect import PreCompiled, Value, storage

    cpu, *_ = preferences(target)
    if cpu.is_gpu:
        raise InputError(f"a layer is precompiled for a CPU, not for {cpu.name}")
    build = _bare(body, CompileOptions(cpu, threads, **options))
    if build.lowered.is_open:
        raise InputError("a precompiled layer cannot have open sizes; give them numbers")
    if not inputs or not isinstance(inputs[0], Value):
        raise InputError("give the values that the layer reads, as a list")
    (lowered,) = build.lowered.parts
    digest = hashlib.sha256(storage.digest(lowered.module) + ascii((cpu, threads)).encode())
    storage.rename(lowered.module, symbol := f"layers_{digest.hexdigest()[:24]}")
    (part,) = build.plan().parts
    fields = part.module, f"{symbol}.main", cpu.architecture, IREE_VERSION, ",".join(cpu.features)
    network = inputs[0].network
    return network.build(
        PreCompiled, list(inputs), build.source.network, *fields, name=name
    ).results


def _build(source: ModelSource, options: CompileOptions, bare: bool = False) -> "Build":
    from layerfold.compiler.build import Build

    return Build(source, options, bare=bare)


def _bare(network: "Network | Source", options: CompileOptions) -> "Build":
    return _build(as_source(network, options.importing), options, bare=True)
