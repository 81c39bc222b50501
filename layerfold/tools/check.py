from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

import typer

import layerfold as lf
from layerfold.errors import InputError, NetworkError, printable, quoted
from layerfold.support.files import reading
from layerfold.support.noise import random_inputs
from layerfold.support.schedule import Schedule
from layerfold.support.signature import Array, TensorSpec
from layerfold.tools import options
from layerfold.tools.differences import Faults, Limits, Results
from layerfold.tools.inputs.arrays import are_unnamed, read_numpy
from layerfold.tools.inputs.feeding import Feeding
from layerfold.tools.layers import expose, prefix
from layerfold.tools.terminal import note, report

if TYPE_CHECKING:
    from layerfold.passes.manager import PassRun


def check(
    model: options.ModelFile,
    how: options.Compiling,
    feed: Feeding,
    against: Annotated[
        str,
        typer.Option(metavar="WHAT", help="reference, another target, or a .npz from `run -o`."),
    ] = "reference",
    steps: Annotated[int, typer.Option(min=0, help="How far a quantized code may be off.")] = 1,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="How far floats may be off, as a share of their norm."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Compare a compiled model with something else, and name the first layer that differs.

    Example: layerfold check mobilenet.tflite -i photo.jpg --target vulkan --against host
    """
    compiled = how.model(model, device)
    session = how.opened(compiled, model, device, seed=seed)
    if not (sets := feed.sets(compiled)):
        sets = [random_inputs(session.inputs)]
        note("no input was given with -i, so the inputs are seeded noise")
    is_saved = model.suffix.lower() == ".lfm" and not how.target
    was_float16 = is_saved and bool(lf.Model.load(model).recipe.get("float16"))
    float16 = was_float16 if how.float16 is None else how.float16
    trial = _Trial(model, how, device, sets, Limits(steps, tolerance, float16), seed)
    is_file = against.lower().endswith((".npy", ".npz"))
    compare = trial.against_saved if is_file else trial.against_engine
    faults, layer, step = compare(session, against)
    lines = [f"{quoted(name)}: {fault}" for name, fault in faults.items()]
    lines += [f"the pass {quoted(step)} changes the answer"] * (step is not None)
    lines += [f"the first layer that differs is {quoted(layer)}"] * (layer is not None)
    facts = {"agrees": not faults, "against": against, "faults": faults}
    text = "\n".join(lines) or f"it agrees with {against}"
    report(text, facts | {"first_layer": layer, "first_pass": step}, json)
    raise typer.Exit(1 if faults else 0)


class _Verdict(NamedTuple):
    faults: Faults
    layer: str | None = None
    step: str | None = None


@dataclass(frozen=True)
class _Trial:
    model: Path
    how: options.Compiling
    device: str | None
    sets: list[list[Array]]
    limits: Limits
    seed: int | None

    def _run(self, session: lf.Session) -> Results:
        names = [spec.name for spec in session.outputs]
        return [dict(zip(names, session.run(each), strict=True)) for each in self.sets]

    def _evaluate(self, network: "lf.Network") -> Results:
        state: dict[str, Array] = {}
        results = (lf.evaluate(network, each, state=state, seed=self.seed) for each in self.sets)
        return [dict(zip(network.outputs, each, strict=True)) for each in results]

    def _optimized(self, network: "lf.Network", check: bool | list[Array] = False) -> "lf.Network":
        return lf.optimize(network, self.how.pipeline, plugins=self.how.plugin or (), check=check)

    def _resumed(self) -> options.Compiling | None:
        """What compiles the model as it was, if that can be done here."""
        try:
            return self.how.resumed(self.model)
        except (ModuleNotFoundError, NetworkError) as error:
            note(f"only its outputs are compared, since it cannot be compiled here: {error}")
            return None

    def against_saved(self, session: lf.Session, path: str) -> _Verdict:
        """The model itself gives the outputs. Other layers need a compilation that exposes them."""
        specs = session.outputs
        saved = _read_saved(path, specs, len(self.sets))
        faults = self._saved_faults(session, saved)
        inner = saved.keys() - {printable(spec.name) for spec in specs}
        if not inner:
            return _Verdict(faults)
        if not (how := self._resumed() if inner < saved.keys() else self.how.resumed(self.model)):
            return _Verdict(faults)
        network = how.network(self.model)
        names = [op.name for op in network.ops]
        expose(network, sorted(inner))
        inside = self._saved_faults(_leniently(how).session(network, self.device, self.seed), saved)
        return _Verdict(inside | faults, next((name for name in names if name in inside), None))

    def _saved_faults(self, session: lf.Session, saved: dict[str, Sequence[Array]]) -> Faults:
        specs = [spec for spec in session.outputs if printable(spec.name) in saved]
        theirs = [
            {spec.name: _as_codes(spec, saved[printable(spec.name)][index]) for spec in specs}
            for index in range(len(self.sets))
        ]
        return self.limits.faults(specs, self._run(session), theirs)

    def against_engine(self, session: lf.Session, engine: str) -> _Verdict:
        """Approximations are held to their own tolerances, and then given to the reference too."""
        approximates = engine == "reference" and _approximates(self.how)

        def faults(network: "lf.Network", ours: lf.Session) -> Faults:
            if engine == "reference":
                theirs = self._evaluate(self._optimized(network) if approximates else network)
            else:
                other = replace(self.how, target=[engine], float16=False, dump=None, schedule=None)
                theirs = self._run(other.session(network, self.device, self.seed))
            return self.limits.faults(ours.outputs, self._run(ours), theirs)

        network = self.how.network(self.model)
        if approximates:
            for inputs in self.sets:
                self._optimized(network, inputs)
            note("the approximations keep their tolerances, so the reference makes them too")
        if not (found := faults(network, session)) or not (how := self._resumed()):
            return _Verdict(found)

        def differs(index: int) -> bool:
            part = prefix(network, index + 1)
            return bool(faults(part, _leniently(how).session(part, self.device, self.seed)))

        # By halving, so that layers are fused as in the whole, but for those at the cut.
        ops = network.ops
        places = [index for index, op in enumerate(ops) if op.operands]
        first = bisect_left(places, True, key=differs)
        may_be_a_pass = engine == "reference" and not approximates
        step = self._first_pass(how, network, session.outputs) if may_be_a_pass else None
        # A pass that changes whatever it is given makes every part differ, however short.
        is_named = first < len(places) and not (step and first == 0 and _is_whole(how, step))
        return _Verdict(found, ops[places[first]].name if is_named else None, step)

    def _first_pass(
        self, how: options.Compiling, network: "lf.Network", specs: Sequence[TensorSpec]
    ) -> str | None:
        """The one after which the reference itself gives other answers."""
        expected, culprits = self._evaluate(network), list[str]()

        def judge(run: "PassRun") -> None:
            is_open = run.changed and not culprits
            if is_open and self.limits.faults(specs, expected, self._evaluate(run.network)):
                culprits.append(run.name)

        lf.optimize(network, how.pipeline, plugins=how.plugin or (), after_pass=judge)
        return next(iter(culprits), None)


def _leniently(how: options.Compiling) -> options.Compiling:
    """For a network that is cut or has more outputs, and so fits only some of the schedule."""
    return replace(how, schedule=cast(Any, Schedule.of(how.schedule).lenient()))


def _approximates(how: options.Compiling) -> bool:
    """Whether a step states a tolerance, and none may change answers without one."""
    if not how.plugin:
        return False
    from layerfold.compiler.plugins import combined
    from layerfold.passes.manager import Manager, Pass

    plugin = combined(how.plugin)
    steps = list(Manager(plugin.known).leaves(plugin.steps(how.pipeline)))
    if any(isinstance(step, Pass) and not step.is_checked for step in steps):
        return False
    members = ([step] if isinstance(step, Pass) else step.rules for step in steps)
    return any(each.tolerance is not None for listed in members for each in listed)


def _is_whole(how: options.Compiling, step: str) -> bool:
    """Whether it is a pass over the whole graph, and not a set of rules."""
    from layerfold.compiler.plugins import combined
    from layerfold.passes import Pass  # A board has no compiler.

    return isinstance(combined(how.plugin or ()).known.get(step.replace("_", "-")), Pass)


def _read_saved(path: str, specs: Sequence[TensorSpec], count: int) -> dict[str, Sequence[Array]]:
    """For each name, an array for each of the `count` sets of inputs."""
    with reading(path) as file:
        saved = read_numpy(file)
        if not saved or any(array.dtype.kind not in "biuf" for array in saved.values()):
            raise InputError("the saved outputs must be arrays of numbers")
        names = [printable(spec.name) for spec in specs]
        if are_unnamed(saved) and not saved.keys() <= set(names):
            if len(saved) != len(names):
                raise InputError(f"it has {len(saved)} unnamed array(s), for {len(names)} outputs")
            saved = dict(zip(names, saved.values(), strict=True))
        if count > 1 and any(array.shape[:1] != (count,) for array in saved.values()):
            raise InputError(f"its arrays must stack the outputs of {count} sets of inputs")
    return {name: list(array) if count > 1 else [array] for name, array in saved.items()}


def _as_codes(spec: TensorSpec, array: Array) -> Array:
    is_real = array.dtype.kind == "f" and spec.scale is not None and spec.fits(array.shape)
    return spec.quantize(array) if is_real else array
