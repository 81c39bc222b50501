"""Users' rules, passes, ops, lowerings, kernels and hooks, from a Python file or one by one."""

import hashlib
import inspect
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from layerfold.dialect import OPS, Network, Rule, walk
from layerfold.dialect.op import is_built_in
from layerfold.errors import InputError, PluginError, running
from layerfold.lowering import Lowering
from layerfold.lowering.cpu.family import Family
from layerfold.lowering.gpu.family import Family as ShaderFamily
from layerfold.lowering.hooks import Hook, Hooks, as_hooks
from layerfold.lowering.kernels.followers import PORTABLE
from layerfold.lowering.kernels.planner import Planner
from layerfold.passes import Pass, RuleSet, pipelines
from layerfold.passes.manager import Step
from layerfold.support.files import PathLike, reading

Member = Rule | Pass | RuleSet | Lowering | Hook


@dataclass(frozen=True)
class Plugin:
    """`pipeline` takes the place of the default. `source` is the text of any files.

    `origins` name the files that have members or a pipeline, and the members that came alone.
    """

    members: tuple[Member, ...] = ()
    pipeline: Step | None = None
    source: bytes = field(default=b"", repr=False)
    origins: tuple[str, ...] = ()
    kernels: tuple[type[Planner], ...] = ()

    def __post_init__(self) -> None:
        for kernel in self.kernels:
            if fault := _fault_in(kernel):
                raise PluginError(f"kernel {kernel.__name__}: {fault}")

    @property
    def names(self) -> set[str]:
        """All that it goes by."""
        return {*self.origins, *(x.name for x in self.members), *(x.name for x in self.kernels)}

    @property
    def lowerings(self) -> list[Lowering]:
        return [each for each in self.members if isinstance(each, Lowering)]

    @property
    def hooks(self) -> list[Hook]:
        return [each for each in self.members if isinstance(each, Hook)]

    @property
    def named(self) -> dict[str, pipelines.Named]:
        return pipelines.named(*(x for x in self.members if not isinstance(x, Lowering | Hook)))

    @property
    def known(self) -> dict[str, Step]:
        """What each name in a list of passes means."""
        every = pipelines.RULES | pipelines.PASSES | self.named
        return {name: each.step for name, each in every.items()}

    def steps(self, named: Step | None) -> Step:
        """What runs, if these passes are `named` or none is. A rule in a set runs only there."""
        if named is not None:
            return named
        if self.pipeline is not None:
            return self.pipeline
        passes = [each for each in self.members if isinstance(each, Pass | RuleSet)]
        in_sets = [rule for each in passes if isinstance(each, RuleSet) for rule in each.rules]
        rules = [each for each in self.members if isinstance(each, Rule) and each not in in_sets]
        return pipelines.default_with(rules, passes)


Extension = PathLike | Plugin | ModuleType | Member | type[Planner]
Plugins = Extension | Sequence[Extension]


def load_plugin(path: PathLike) -> Plugin:
    """Run a Python file, which declares its ops, and gather what else it defines."""
    with reading(path) as file:
        source = file.read()
    place = Path(path).resolve()
    name = f"layerfold_plugin_{hashlib.sha256(os.fsencode(place)).hexdigest()[:16]}"
    # Run again, it would declare new classes, which the rules of its first run do not match.
    declares = any(kind.__module__ == name for kind in OPS.values())
    if declares and getattr(sys.modules[name], "__source__", None) == source:
        return _gathered(sys.modules[name], source)
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(place)
    # As for a script, its neighbours can be imported. No cached bytecode can hide an edit.
    sys.path.append(str(place.parent))
    try:
        with running(path):
            exec(compile(source, place, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(place.parent))
    vars(module)["__source__"] = source
    plugin = _gathered(module, source)
    if not plugin.origins and all(kind.__module__ != name for kind in OPS.values()):
        warnings.warn(
            f"{path} defines no rule, pass, op, lowering, kernel, hook or PIPELINE", stacklevel=2
        )
    return plugin


def declaring_files(network: Network) -> dict[str, str]:
    """For each op of `network` that is a user's, the name of the file that declares it."""
    kinds = dict.fromkeys(type(op) for op in walk(network) if not is_built_in(type(op)))
    files = (getattr(sys.modules.get(kind.__module__), "__file__", None) for kind in kinds)
    return {
        kind.mnemonic: Path(file).name if file else kind.__module__
        for kind, file in zip(kinds, files, strict=True)
    }


def _gathered(module: ModuleType, source: bytes = b"") -> Plugin:
    def is_member(name: str, each: Any) -> bool:
        if name.startswith("_") or not isinstance(each, Member):
            return False
        return isinstance(each, RuleSet | Hook) or not is_built_in(each.function)

    members = tuple(each for name, each in vars(module).items() if is_member(name, each))
    pipeline, file = vars(module).get("PIPELINE"), vars(module).get("__file__")
    origin = Path(file).name if file else module.__name__
    kernels = tuple(x for name, x in vars(module).items() if name[0] != "_" and _is_kernel(x))
    is_idle = not members and not kernels and pipeline is None
    return Plugin(members, pipeline, source, () if is_idle else (origin,), kernels)


def _is_kernel(given: object) -> TypeGuard[type[Planner]]:
    return isinstance(given, type) and issubclass(given, Planner) and not is_built_in(given)


def _fault_in(kernel: type[Planner]) -> str | None:
    """Why it could not plan or emit any layer."""
    base, emitters = (Family, "whole row") if issubclass(kernel, Family) else (ShaderFamily, "emit")
    for methods in ["takes"], emitters.split():
        if all(_method(kernel, each) is _method(base, each) for each in methods):
            needed = " or ".join(f"`{each}`" for each in methods)
            return f"it needs a method {needed}; if it is only a base class, begin its name with _"
    for each in "takes", "suits", "planned":
        if inspect.isfunction(_method(kernel, each)):
            return f"its `{each}` must be a @classmethod"
    if not isinstance(kernel.name, str) or kernel.name in ("", PORTABLE):
        return f"its name must be some text other than {PORTABLE!r}, not {kernel.name!r}"
    return None


def _method(kind: type, name: str) -> object:
    return inspect.getattr_static(kind, name, None)


def combined(plugins: Plugins, hooks: Hooks = ()) -> Plugin:
    """All of them as one, with `hooks` last. Of two lowerings for a layer, the earlier wins."""
    parts = list(map(_as_plugin, plugins if isinstance(plugins, list | tuple) else [plugins]))
    every = [member for part in parts for member in part.members]
    members = (
        *_distinct(each for each in every if not isinstance(each, Hook)),
        *dict.fromkeys(each for each in every if isinstance(each, Hook)),
        *as_hooks(hooks),
    )
    own = [part.pipeline for part in parts if part.pipeline is not None]
    if len(own) > 1:
        raise InputError("several plugins define a PIPELINE; only one can")
    source = b"\0".join(part.source for part in parts)
    origins = (name for part in parts for name in part.origins or sorted(part.names))
    kernels = tuple(dict.fromkeys(each for part in parts for each in part.kernels))
    return Plugin(members, next(iter(own), None), source, tuple(dict.fromkeys(origins)), kernels)


def _distinct(members: Iterable[Member]) -> tuple[Member, ...]:
    found: dict[tuple[bool, str], Member] = {}
    for each in members:
        name = pipelines.dashed(each.name)
        if found.setdefault((isinstance(each, Lowering), name), each) is not each:
            raise InputError(f"the plugins define {each.name} twice")
        if name in pipelines.PASSES and not isinstance(each, Lowering):
            raise InputError(f"a plugin cannot take the name of the pass {name}")
    return tuple(found.values())


def _as_plugin(given: object) -> Plugin:
    if isinstance(given, str | os.PathLike):
        return load_plugin(given)
    if isinstance(given, ModuleType):
        return _gathered(given)
    if isinstance(given, Member):
        return Plugin((given,))
    if _is_kernel(given):
        return Plugin(kernels=(given,))
    if not isinstance(given, Plugin):
        kinds = "a Python file, a module, a rule, a pass, a lowering, a kernel or a hook"
        raise InputError(f"a plugin is {kinds}, not {type(given).__name__}")
    return given
