"""What a pipeline is made of, and running one."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, overload

from layerfold.dialect import Group, Network, Op, Rule, Value, apply_rules, require
from layerfold.dialect.rewriting import Watcher, check_tolerance
from layerfold.errors import InputError, NetworkError, running, unknown
from layerfold.passes.checking import Checker
from layerfold.support.signature import Arrays

PassFunction = Callable[[Network], object]

# A round of rules may spell each layer out in a few dozen, and a second round need not.
_GROWTH = 100


@dataclass(frozen=True)
class Pass:
    """A function that changes a Network in place; `graph_pass` makes one."""

    name: str
    function: PassFunction
    exact: bool = True
    nested: bool = True
    tolerance: float | None = None

    def __post_init__(self) -> None:
        check_tolerance(self.tolerance, f"pass {self.name}")

    @property
    def is_checked(self) -> bool:
        return self.exact or self.tolerance is not None


@overload
def graph_pass(function: PassFunction, /) -> Pass: ...
@overload
def graph_pass(
    *, exact: bool = True, nested: bool = True, tolerance: float | None = None
) -> Callable[[PassFunction], Pass]: ...
def graph_pass(function: PassFunction | None = None, /, **options: Any) -> Any:
    """Make a pass of a function that edits a Network in place.

    With a `tolerance`, the checking mode lets each output be off by that share of its norm. With
    none, a pass that is not `exact` is not checked. If it is `nested`, it also runs on each branch
    and loop body, as a network of its own.
    """
    if function is None:
        return partial(graph_pass, **options)
    if not callable(function):
        raise InputError("a pass is a function; give options by name: @graph_pass(tolerance=0.01)")
    return Pass(function.__name__, function, **options)


@dataclass(frozen=True)
class RuleSet:
    """A pass that applies rules together until none fires. On a layer, the first to fire wins."""

    name: str
    rules: Sequence[Rule]

    def __post_init__(self) -> None:
        if not all(isinstance(each, Rule) for each in self.rules):
            raise InputError(f"the rule set {self.name} can hold only what @rule makes")

    def apply(self, network: Network, watcher: Watcher) -> int:
        return apply_rules(network, self.rules, watcher)


@dataclass(frozen=True)
class Repeat:
    """Runs `steps` until they change nothing.

    More than `limit` rounds are an error or, unless the steps `must_settle`, the end.
    """

    steps: Sequence["Step"]
    limit: int = 100
    must_settle: bool = True


Step = str | Rule | Pass | RuleSet | Repeat | Sequence["Step"]


class PassRun(NamedTuple):
    """What one pass did. `network` is as it left it, and the next pass changes it in place."""

    name: str
    network: Network
    changed: bool
    seconds: float
    fired: Counter[str]


@dataclass
class Manager:
    """`known` gives names their meaning. `check` is true, or the inputs to check with."""

    known: Mapping[str, Step]
    check: bool | Arrays = False
    after_pass: Callable[[PassRun], object] | None = None
    _changers: list[str] = field(default_factory=list)

    def leaves(self, step: Step) -> Iterator[Pass | RuleSet]:
        """The passes in `step`. It raises if any is unknown, so call it before a long run."""
        match step := self._resolved(step):
            case Pass() | RuleSet():
                yield step
            case _:
                for each in step.steps if isinstance(step, Repeat) else step:
                    yield from self.leaves(each)

    def run(self, step: Step, network: Network) -> bool:
        """Whether it changed the network."""
        match step := self._resolved(step):
            case Pass() | RuleSet():
                return self._run_pass(step, network)
            case Repeat():
                return self._repeat(step, network)
        return sum(self.run(each, network) for each in step) > 0

    def _resolved(self, step: Step) -> Pass | RuleSet | Repeat | Sequence[Step]:
        if isinstance(step, str):
            if (name := step.replace("_", "-")) not in self.known:
                raise InputError(unknown("pass", step, self.known))
            step = self.known[name]
        if isinstance(step, Rule):
            return RuleSet(step.name, [step])
        if not isinstance(step, Pass | RuleSet | Repeat | list | tuple):
            raise InputError(f"expected a pass's name, a @rule or a @graph_pass, but got {step!r}")
        return step

    def _repeat(self, step: Repeat, network: Network) -> bool:
        rounds, most = 0, _GROWTH * len(network.body.operations)
        while True:
            start = len(self._changers)
            if not self.run(step.steps, network):
                return rounds > 0
            rounds += 1
            if not step.must_settle:
                if rounds >= step.limit:
                    return True
            elif rounds > step.limit or len(network.body.operations) > most:
                names = ", ".join(dict.fromkeys(self._changers[start:]))
                raise NetworkError(
                    f"the passes keep changing the network, and never settle: {names}"
                )

    def _run_pass(self, step: Pass | RuleSet, network: Network) -> bool:
        fired: Counter[str] = Counter()
        start = time.perf_counter()
        if changed := self._throughout(step, network, self.check, fired):
            self._changers.append(step.name)
        if self.after_pass:
            run = PassRun(step.name, network, changed, time.perf_counter() - start, fired)
            with network.restricted("after_pass cannot change the network", building=False):
                self.after_pass(run)
        return changed

    def _throughout(
        self, step: Pass | RuleSet, network: Network, check: bool | Arrays, fired: Counter[str]
    ) -> bool:
        """Run a pass on a network, and on its branches and loops. A group is left whole."""
        if isinstance(step, RuleSet):
            changed = _apply(step, network, check, fired)
        else:
            changed = _call(step, network, check)
            if not step.nested:
                return changed
        for op in network.ops:
            if op.region_fields and not isinstance(op, Group):
                subgraphs, checked = op.subgraphs, check is not False
                if sum(self._throughout(step, g, checked, fired) for g in subgraphs.values()):
                    with network.before(op):
                        rebuilt = network.rebuild(op, None, **subgraphs)
                    network.replace(op, rebuilt.results)
                    changed = True
        return changed


def _apply(rules: RuleSet, network: Network, check: bool | Arrays, fired: Counter[str]) -> bool:
    checker = None if check is False else Checker(network, check)

    def watch(rule: Rule, op: Op, values: Sequence[Value]) -> None:
        fired[rule.name] += 1
        if checker:
            checker.compare_rewrite(op, values, rule.tolerance)

    return rules.apply(network, watch) > 0


def _call(step: Pass, network: Network, check: bool | Arrays) -> bool:
    before = network.copy() if check is not False and step.is_checked else None
    revision = network.revision
    with running(f"pass {step.name}"):
        returned = step.function(network)
        in_place = returned is network or not isinstance(returned, Network)
        require(in_place, "it must change its network in place, and not return another")
        if before and network.revision != revision:
            Checker(before, check).compare_network(Checker(network, check), step.tolerance)
    return network.revision != revision
