"""Where a planner's choices meet a schedule.

A planner offers each choice with its legal values, best first, and goes on with the one that it is
given. So a later choice's values follow from the earlier ones, and an emitter sees no other plans.
"""

import json
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from layerfold.dialect import Op, Verbatim
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.errors import ScheduleError, printable, quoted, unknown
from layerfold.support.dimensions import is_open, typical
from layerfold.support.schedule import LAYER, Choice, Schedule
from layerfold.support.signature import describe

Option = TypeVar("Option")
_MOST_SHOWN = 12


@dataclass(kw_only=True)
class LayerPlan:
    """What is chosen for a layer, and each choice's `alternatives`, the planner's favourite first.

    `layer` describes it. `layers` are it and its post-ops, and `fused` all those of its dispatch.
    """

    name: str
    layer: str
    multiply_adds: int = 0
    layers: Sequence[str] = ()
    fused: Sequence[str] = ()
    choices: dict[str, Choice] = field(default_factory=dict)
    alternatives: dict[str, list[Choice]] = field(default_factory=dict)

    @property
    def overrides(self) -> dict[str, Choice]:
        """The choices that are not the planner's."""
        return {key: x for key, x in self.choices.items() if x != self.alternatives[key][0]}


class Choices:
    """Those of one layer. Without a schedule, each is the planner's."""

    def __init__(self, plan: LayerPlan | None = None, schedule: Schedule | None = None) -> None:
        self.plan, schedule = plan or LayerPlan(name="", layer=""), schedule or Schedule()
        self._given, self._is_lenient = schedule.layers.get(self.plan.name, {}), schedule.is_lenient
        self.ops: Sequence[Op] = ()
        if (made_for := self._given.get(LAYER, self.plan.layer)) != self.plan.layer:
            self._refuse(f"it was made for {made_for}, but the layer is {self.plan.layer}")
            self._given = {}

    def pick(self, name: str, options: Iterable[Option], legal: Container[int] = ()) -> Option:
        """The first of `options`, or the one that the schedule names, or any `legal` number.

        A schedule knows an option that is no number by its `name`, or else by its text.
        """
        named: dict[Choice, Option] = {}
        for each in options:
            named.setdefault(each if isinstance(each, int) else _spelled(each), each)
        if not named:
            raise ValueError(f"the choice {quoted(name)} has no values to pick from")
        chosen = self._given.get(name, first := next(iter(named)))
        is_alike = isinstance(chosen, bool) == isinstance(first, bool)
        if not is_alike or not (chosen in named or (isinstance(chosen, int) and chosen in legal)):
            shown = ", ".join(map(json.dumps, list(named)[:_MOST_SHOWN]))
            more = ", ..." * (len(named) > _MOST_SHOWN or bool(legal))
            self._refuse(f"its {name} cannot be {json.dumps(chosen)}; choose from {shown}{more}")
            chosen = first
        self.plan.choices[name], self.plan.alternatives[name] = chosen, list(named)
        return named.get(chosen, cast(Option, chosen))

    def number(self, name: str, best: int, most: int, step: int = 1) -> int:
        """Any multiple of `step` up to `most`. Those near `best` are listed."""
        if is_open(best):
            return best
        legal = range(step, max(8 * best if is_open(most) else most, best) + 1, step)
        near = (best // step * up // down * step for up, down in _FACTORS)
        within = (min(max(each, legal[0]), legal[-1]) for each in near)
        return self.pick(name, [best, *within], legal)

    def check_all_offered(self) -> None:
        for name in (x for x in self._given if x != LAYER and x not in self.plan.choices):
            self._refuse(
                f"with its other choices, it has an {unknown('choice', name, self.plan.choices)}"
            )

    def _refuse(self, reason: str) -> None:
        if not self._is_lenient:
            raise ScheduleError(
                f"the schedule of layer {quoted(self.plan.name)}: {printable(reason)}"
            )


_FACTORS = (1, 2), (2, 1), (1, 4), (4, 1), (1, 8), (1, 16)


def _spelled(option: object) -> str:
    return str(getattr(option, "name", option))


class Scheduling:
    """The Choices of all the layers of a model. The second layer of a name is `name#2`."""

    def __init__(self, schedule: Schedule | None = None) -> None:
        self.schedule, self._named = schedule or Schedule(), Counter[str]()
        self._names: dict[Op, str] = {}
        self._choices: dict[Op, Choices] = {}

    def enrol(self, ops: Iterable[Op]) -> None:
        """Name those that a kernel could begin with, so that no choice changes a name.

        A conversion or a transpose that has the name of a layer leaves the plain name to that.
        """
        new = [each for each in ops if each not in self._names]
        self._names |= dict.fromkeys(new, "")
        for op in sorted(new, key=lambda each: isinstance(each, Verbatim)):
            name = op.name
            while self._named[name]:
                self._named[op.name] += 1
                name = f"{op.name}#{self._named[op.name]}"
            self._named[name], self._names[op] = 1, name

    def __getitem__(self, op: Op) -> Choices:
        if op not in self._choices:
            plan = LayerPlan(
                name=self._names[op], layer=_described(op), multiply_adds=typical(multiply_adds(op))
            )
            self._choices[op] = Choices(plan, self.schedule)
        return self._choices[op]

    @property
    def choices(self) -> dict[str, Choices]:
        return {name: self._choices[op] for op, name in self._names.items() if op in self._choices}

    def finished(self) -> dict[str, LayerPlan]:
        """The plans, in order. It is an error if the schedule has anything left over."""
        found, names = self.choices, {name: op for op, name in self._names.items()}
        for each in found.values():
            each.check_all_offered()
        for name in (
            x for x in self.schedule.layers if x not in found and not self.schedule.is_lenient
        ):
            if host := next((x for x in found if names.get(name) in found[x].ops), None):
                reason = f"{quoted(name)} is a post-op of {quoted(host)}; turn its post_ops off"
            elif found:
                reason = f"among those with kernels, it has an {unknown('layer', name, found)}"
            else:
                reason = f"it has {quoted(name)}, but no layer has a kernel"
            raise ScheduleError(f"the schedule: {reason}")
        return {name: each.plan for name, each in found.items()}


def _described(op: Op) -> str:
    sides = (
        ", ".join(describe(x.shape, x.type.dtype) for x in side)
        for side in (op.operands[:2], op.results[:1])
    )
    return f"{op.mnemonic} {' -> '.join(sides)}"
