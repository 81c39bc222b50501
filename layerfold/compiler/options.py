"""Every option of a compilation.

The keywords of the public functions, the command's switches, the key in the cache and the recipe
in a `.lfm` all come from these fields. A new option is a field here, and its use.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from layerfold.errors import FileError, InputError, NetworkError, quoted
from layerfold.importers.options import ImportOptions
from layerfold.support.files import PathLike
from layerfold.support.schedule import Schedule, Schedules
from layerfold.support.signature import Shapes
from layerfold.targets import AnyTarget, Targets, check_threads, preferences

if TYPE_CHECKING:
    from layerfold.compiler.plugins import Plugins
    from layerfold.lowering.hooks import Hooks
    from layerfold.passes.manager import Step

Plain = TypeVar("Plain")


def _switch(default: Plain, help: str) -> Plain:
    """A plain value that changes the code. It is a flag of the command, and a `.lfm` keeps it."""
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class CompileOptions:
    """Several targets are an order of preference. `shapes` and `signature` are as for `load`, and
    `plugins` and `passes` as for `optimize`. `hooks` edit the lowered module: each is an MLIR pass
    pipeline, a transform script or a function. `iree_flags` go to `iree-compile`, and the folder
    `dump` gets every stage's MLIR. Each output in `feedback` becomes that input's next value.
    With `profile`, the same code comes with what a profile needs. A `schedule` overrides the
    choices of layers' kernels: it is a JSON file, or a dict of choices for each layer.
    """

    target: Targets = "host"
    threads: int = _switch(1, "Threads to split work over. The model is right on any number.")
    _: KW_ONLY
    shapes: Shapes | None = None
    kernels: bool = _switch(True, "Use generated kernels, or only portable linalg.")
    cache: bool = True
    signature: str | None = None
    feedback: Mapping[str, str] | bool = False
    plugins: "Plugins" = ()
    passes: "Step | None" = None
    hooks: "Hooks" = ()
    iree_flags: Sequence[str] = ()
    dump: PathLike | None = None
    float16: bool = _switch(False, "Compute in float16, on targets that have it.")
    winograd: bool = _switch(True, "Speed float 3x3 convolutions up, at some cost in rounding.")
    profile: bool = False
    schedule: Schedules = None
    fast_math: bool = _switch(
        False,
        "Allow faster algorithms, in which one input can disturb outputs that do not read it.",
    )

    def __post_init__(self) -> None:
        vars(self)["threads"] = check_threads(self.threads)
        for each in (each for each in SWITCHES if each.type is bool):
            vars(self)[each.name] = bool(getattr(self, each.name))
        vars(self)["schedule"] = Schedule.of(self.schedule)
        if not isinstance(self.feedback, Mapping | bool):
            raise InputError("give feedback as True, or as a dict of an input for each output")
        if not isinstance(self.iree_flags, list | tuple):
            raise InputError("give IREE's flags as a list")
        for flag in self.iree_flags:
            if not (isinstance(flag, str) and re.fullmatch(r"--?\w[^\0]*", flag)):
                raise InputError(f"an IREE flag is --name or --name=value, not {quoted(flag)}")

    @cached_property
    def targets(self) -> tuple[AnyTarget, ...]:
        return preferences(self.target)

    @property
    def scheduled(self) -> Schedule:
        return Schedule.of(self.schedule)

    @property
    def importing(self) -> ImportOptions:
        return ImportOptions(shapes=self.shapes or {}, signature=self.signature)

    @property
    def key(self) -> str | None:
        """What the cache knows a model by, besides its source; or None, if nothing can tell.

        A plugin, a pass or a hook may read anything, and a flag may name a file or ask for one.
        """
        if self.plugins or self.iree_flags or self.passes is not None or self.dump is not None:
            return None
        if self.hooks not in ((), []):
            return None
        shapes = sorted((name, repr(shape)) for name, shape in (self.shapes or {}).items())
        return ascii(vars(replace(self, target=self.targets)) | {"shapes": shapes, "hooks": ()})

    def recipe(self, plugins: Sequence[str], hooks: Sequence[str]) -> dict[str, Any]:
        """What a `.lfm` keeps. `passes` are there only if they were all given by name."""
        steps = self.passes if isinstance(self.passes, list | tuple) else [self.passes]
        return {
            "targets": [target.name for target in self.targets],
            **{each.name: getattr(self, each.name) for each in SWITCHES},
            "passes": list(steps) if all(isinstance(each, str) for each in steps) else [],
            "plugins": list(plugins),
            "hooks": list(hooks),
            "schedule": self.scheduled.layers,
        }


SWITCHES = tuple(each for each in fields(CompileOptions) if each.metadata)


def checked_recipe(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A `.lfm`'s recipe, with the default for each option that is newer than it."""
    lists: dict[str, Any] = {"targets": [], "passes": [], "plugins": [], "hooks": []}
    defaults: dict[str, Any] = (
        lists | {"schedule": {}} | {each.name: each.default for each in SWITCHES}
    )
    recipe: dict[str, Any] = defaults | dict(stored)
    is_typed = all(type(x) is type(defaults.get(key)) for key, x in recipe.items())
    if not is_typed or not all(isinstance(name, str) for key in lists for name in recipe[key]):
        raise FileError("its recipe is damaged")
    return recipe


def require_plugins(recipe: Mapping[str, Any], given: Collection[str]) -> None:
    """Without one, the same source could give other answers."""
    for kind in "plugin", "hook":
        if lacking := ", ".join(quoted(name) for name in recipe[f"{kind}s"] if name not in given):
            raise NetworkError(f"compiling it needs the {kind} {lacking}; give it with --{kind}")
