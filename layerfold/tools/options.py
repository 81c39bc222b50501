"""The arguments that the subcommands share."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import Field, dataclass, is_dataclass, make_dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import layerfold as lf
from layerfold.compiler.options import SWITCHES, checked_recipe, require_plugins
from layerfold.compiler.sources import read_source
from layerfold.errors import blaming, quoted
from layerfold.importers.options import ImportOptions
from layerfold.support.debugging import Debugging
from layerfold.support.signature import Shapes, check_shapes
from layerfold.targets import MOST_THREADS
from layerfold.tools.terminal import note, prints_aside, working

ModelFile = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A .tflite, .onnx, .armnn, NNAPI .json, .mlir, .mlirbc or .lfm file."
    ),
]
Threads = Annotated[int, typer.Option(min=1, max=MOST_THREADS, help="Threads to split work over.")]
Device = Annotated[
    str | None,
    typer.Option(metavar="N|NAME", help="Which Vulkan device; `layerfold targets` lists them."),
]
Seed = Annotated[int | None, typer.Option(min=0, help="What the model's random layers follow.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@dataclass(frozen=True)
class Loading:
    """The options of every command that reads a model."""

    shape: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            metavar="NAME=1x224x224x3",
            help="An input's shape, where a word is an open size; or an open size's number.",
        ),
    ] = None
    signature: Annotated[
        str | None, typer.Option(metavar="KEY", help="Which of a TFLite model's signatures.")
    ] = None
    plugin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE.py",
            help="Your rules, passes, ops, lowerings, kernels or hooks; repeatable.",
        ),
    ] = None
    passes: Annotated[
        list[str] | None,
        typer.Option("--passes", "-p", metavar="PASS,PASS", help="Run these, not the default."),
    ] = None

    @property
    def pipeline(self) -> list[str] | None:
        return listed(",".join(self.passes)) if self.passes else None

    @property
    def shapes(self) -> Shapes:
        parsed = {}
        for setting in self.shape or ():
            if not (found := re.fullmatch(r"(.+)=(\w+(?:,\w+)*)", setting, re.DOTALL)):
                raise typer.BadParameter(
                    f"{quoted(setting)} is not NAME=1x224x224x3", param_hint="--shape"
                )
            parsed[found[1]] = _sizes(found[2])
        return parsed


def _sizes(text: str) -> Sequence[int | str] | int:
    """`1x224x3`, or with names `1,length,3`. One number is for an open size, or for a vector."""
    if text.isdecimal():
        return int(text)
    words = text.split("x" if re.fullmatch(r"\d+(x\d+)+", text) else ",")
    for word in (each for each in words if each[0].isdigit() and not each.isdecimal()):
        raise typer.BadParameter(
            f"{quoted(word)} is neither a size nor a name; write NAME=1x224x3 or NAME=1,length,3",
            param_hint="--shape",
        )
    return tuple(int(word) if word.isdecimal() else word for word in words)


def _flag(switch: "Field[Any]") -> tuple[str, Any, Any]:
    """It is None unless it is given, so that it can override what a `.lfm` was compiled with."""
    limits: dict[str, Any] = {"min": 1, "max": MOST_THREADS} if switch.name == "threads" else {}
    option = typer.Option(
        help=switch.metadata["help"], show_default=str(switch.default).lower(), **limits
    )
    return switch.name, Annotated[cast(Any, switch.type) | None, option], None


if TYPE_CHECKING:

    @dataclass(frozen=True)
    class _Switches(Loading):
        """mypy cannot see the others, and no command reads them by name."""

        threads: int | None = None
        float16: bool | None = None

else:
    _Switches = make_dataclass("_Switches", map(_flag, SWITCHES), bases=(Loading,), frozen=True)


@dataclass(frozen=True)
class Compiling(_Switches):
    """The options of every command that compiles one. Its switches come from CompileOptions."""

    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            metavar="NAME",
            help="host (the default), vulkan, cortex-a76...; or A,B in order.",
        ),
    ] = None
    hint: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LAYER=TARGET", help="Offer a layer to this target first; repeatable."
        ),
    ] = None
    hook: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PIPELINE|FILE.mlir",
            help="MLIR passes or a transform script, for the lowered module; repeatable.",
        ),
    ] = None
    schedule: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help="Choices for layers' kernels, as from `tune`."),
    ] = None
    iree_flag: Annotated[
        list[str] | None,
        typer.Option(metavar="--FLAG=VALUE", help="A flag for iree-compile; repeatable."),
    ] = None
    feedback: Annotated[
        bool,
        typer.Option("--feedback", help="Keep each output present.X, as the next call's past.X."),
    ] = False
    feed_back: Annotated[
        list[str] | None,
        typer.Option(
            "--feed-back", metavar="OUTPUT=INPUT", help="Keep this output as that; repeatable."
        ),
    ] = None
    dump: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save the MLIR of every stage and phase.")
    ] = None

    @property
    def switches(self) -> dict[str, Any]:
        """Those that were given."""
        given = {each.name: getattr(self, each.name) for each in SWITCHES}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def pairs(self) -> dict[str, str] | bool:
        """What is fed back."""
        for setting in (each for each in self.feed_back or () if "=" not in each):
            raise typer.BadParameter(
                f"{quoted(setting)} is not OUTPUT=INPUT", param_hint="--feed-back"
            )
        return dict(each.split("=", 1) for each in self.feed_back or ()) or self.feedback

    @property
    def session_threads(self) -> int:
        return self.threads or 1

    @property
    def keywords(self) -> dict[str, Any]:
        """What `compile`, `export` and `emit` all take."""
        return {
            "target": listed(",".join(self.target or ["host"])),
            "shapes": self.shapes,
            "signature": self.signature,
            "plugins": self.plugin or (),
            "passes": self.pipeline,
            "hooks": self.hook or (),
            "schedule": self.schedule,
            "iree_flags": self.iree_flag or (),
            "dump": self.dump,
            "feedback": self.pairs,
            **self.switches,
        }

    def source(
        self, model: "Path | lf.Network", device: str | None = None
    ) -> "tuple[Path | lf.Network, dict[str, Any]]":
        """What to compile, and with which keywords."""
        from layerfold.lowering.emit.builder import skip_op_classes

        skip_op_classes()
        keywords = self.keywords
        if device is not None:
            names = keywords["target"]
            keywords["target"] = [f"vulkan:{device}" if x == "vulkan" else x for x in names]
        if isinstance(model, Path) and not self.hint:
            return model, keywords
        network = self.network(model) if isinstance(model, Path) else model
        return network, keywords | {"signature": None, "shapes": None, "feedback": False}

    def is_as_compiled(self, model: Path) -> bool:
        """A `.lfm` is used as it is, unless the options ask for other code."""
        plain = Compiling(shape=self.shape, threads=self.threads)
        return model.suffix.lower() == ".lfm" and self == plain

    def resumed(self, model: Path) -> "Compiling":
        """To compile a `.lfm` again. With no `--target`, these override the options that it had."""
        if model.suffix.lower() != ".lfm":
            return self
        from layerfold.compiler.plugins import combined

        saved = lf.Model.load(model)
        with blaming(model):
            recipe = checked_recipe(saved.recipe)
            require_plugins(recipe, combined(self.plugin or (), self.hook or ()).names)
        if self.target:
            return self
        return replace(
            self,
            target=recipe["targets"] or saved.plan.targets,
            passes=self.passes or recipe["passes"],
            schedule=self.schedule or recipe["schedule"],
            **{each.name: recipe[each.name] for each in SWITCHES} | self.switches,
        )

    def network(self, model: Path) -> "lf.Network":
        for path in self.plugin or ():
            lf.load_plugin(path)
        network = lf.load(model, self.shapes, signature=self.signature)
        if self.pairs:
            from layerfold.passes.feedback import with_feedback

            network = with_feedback(network, self.pairs)
        for setting in self.hint or ():
            layer, equals, target = setting.rpartition("=")
            if not equals or not target:
                raise typer.BadParameter(
                    f"{quoted(setting)} is not LAYER=TARGET", param_hint="--hint"
                )
            network.hint(layer, target)
        return network

    def model(
        self, model: "Path | lf.Network", device: str | None = None, profile: bool = False
    ) -> "lf.Model":
        if isinstance(model, Path) and self.is_as_compiled(model):
            saved = lf.Model.load(model)
            if not saved.is_stale or not has_compiler():
                check_shapes(saved.inputs, self.shapes)
                return saved
            note(f"{model} is from IREE {saved.iree_version}, so it is rebuilt for this machine")
            how = replace(self.resumed(model), target=None)
        else:
            how = self.resumed(model) if isinstance(model, Path) else self
        source, keywords = how.source(model, device)
        with working("compiling"):
            return how.described(lf.compile(source, profile=profile, **keywords), source, model)

    def described(
        self, compiled: "lf.Model", source: "Path | lf.Network", model: "Path | lf.Network"
    ) -> "lf.Model":
        """A Network has no metadata, so what is compiled from one gets that of its file."""
        if isinstance(source, Path) or not isinstance(model, Path):
            return compiled
        file = read_source(model, ImportOptions(shapes=self.shapes, signature=self.signature))
        return replace(compiled, metadata=file.metadata)

    def session(
        self, model: "Path | lf.Network", device: str | None, seed: int | None = None
    ) -> "lf.Session":
        return self.opened(self.model(model, device), model, device, seed=seed)

    def opened(
        self,
        compiled: "lf.Model",
        model: "Path | lf.Network",
        device: str | None,
        debug: Debugging = None,
        seed: int | None = None,
    ) -> "lf.Session":
        """A Session on what was `compiled` from `model`."""
        if device is not None and not any(p.target.is_gpu for p in compiled.plan.parts):
            note("no layer is compiled for a GPU, so --device is not used; see --target")
        is_saved = isinstance(model, Path) and self.is_as_compiled(model)
        with blaming(model) if is_saved else nullcontext():
            return lf.Session(compiled, self.session_threads, debug=debug, device=device, seed=seed)


def has_compiler() -> bool:
    """A board has none."""
    return find_spec("iree.compiler") is not None


def listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as typer needs it: with the fields of a dataclass in place of that parameter."""
    parameters = dict(inspect.signature(command).parameters)
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{key: given.pop(key) for key in members[name]})
        with prints_aside():
            command(**given)

    flat = [each for name, each in parameters.items() if name not in groups]
    flat += [each for fields in members.values() for each in fields.values()]
    vars(gathering)["__signature__"] = inspect.Signature(flat)
    gathering.__annotations__ = {each.name: each.annotation for each in flat}
    return gathering
