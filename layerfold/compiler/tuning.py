"""The tuner: a search of the layers' alternatives, by measurement.

A round tries one alternative in each of the dispatches that matter most, all in one compilation,
and a profile tells which of them gained. So each is measured in place, with the caches as the
layers before leave them. Those gains are only claims: they enter the result when whole calls,
timed in turns, bear them out.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

from layerfold.compiler.build import Build
from layerfold.errors import CompileError, InputError
from layerfold.lowering.scheduling import LayerPlan
from layerfold.runtime import Model, Session
from layerfold.runtime.profiling import profile
from layerfold.support.noise import given_or_noise
from layerfold.support.schedule import LAYER, Choice, Schedule
from layerfold.support.signature import Arrays

Times = list[tuple[frozenset[str], float]]
"""The layers of each dispatch, and its microseconds."""

_MOST_TRIALS, _MOST_RANKS = 12, 10
# Of a call's time: a layer that is worth a trial, and claims that are worth checking.
_LEAST_SHARE, _WORTH_CHECKING = 0.004, 0.02
# Of a dispatch's time.
_LEAST_GAIN = 0.03
# A fair coin wins so many turns once in a hundred checks. Each Session's memory lies differently.
_SESSIONS, _TURNS, _WINS, _MOST_RATIO = 3, 8, 18, 0.995
_TURN_SECONDS, _PROFILE_SECONDS = 0.02, 0.1
_NEVER_FASTER = {("kernel", "portable"), ("post_ops", False)}


@dataclass(frozen=True)
class _Trial:
    layer: str
    choice: str
    value: Choice
    label: str


@dataclass
class _Candidate:
    """`gains` are in microseconds, against the schedule that the search began with."""

    plans: Mapping[str, LayerPlan]
    gains: dict[str, float] = field(default_factory=dict)
    trials: list[_Trial] = field(default_factory=list)

    @property
    def schedule(self) -> Schedule:
        changed = (each for each in self.plans.values() if each.overrides)
        return Schedule({each.name: {LAYER: each.layer, **each.overrides} for each in changed})


class Tuner:
    def __init__(self, build: Build, seconds: float, inputs: Arrays | None) -> None:
        if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
            raise InputError(f"seconds must be a number from 0 on, not {seconds!r}")
        self._end, self._build = time.monotonic() + seconds, build
        self._threads, progress = build.options.threads, build.options.scheduled.tuning
        self._kept = self._best = _Candidate(build.planned().plans)
        self._start = self._kept_model = build.model(with_source=False)
        self._inputs = given_or_noise(self._start.inputs, inputs)
        self._tried, self._ratio = _read_progress(progress)
        self._call_seconds = self._seconds(Session(self._start, self._threads))
        self._has_profile = bool(self._start.dispatches) and not self._start.plan.carried

    def run(self, after_round: Callable[[Schedule], object]) -> Schedule:
        times, checked = self._times(self._start), 0.0
        reserve = 2 * _SESSIONS * _TURNS * (_TURN_SECONDS + 2 * self._call_seconds)
        longest, total = 0.0, sum(each for _, each in times)
        while (began := time.monotonic()) + 1.5 * longest + reserve < self._end:
            if not (trials := self._trials(times)):
                break
            self._try(trials)
            longest = max(longest / 2, time.monotonic() - began)
            is_due = sum(self._best.gains.values()) - checked >= _WORTH_CHECKING * total
            if is_due and time.monotonic() + 2 * reserve + longest < self._end:
                self._check()
                checked = sum(self._best.gains.values())
            after_round(self._result())
        if self._best is not self._kept:
            self._check()
        after_round(result := self._result())
        return result

    def _result(self) -> Schedule:
        """A later search tries anew what is claimed but not kept."""
        unsettled = {(each.layer, each.label) for each in self._best.trials}
        tried: dict[str, list[str]] = {}
        for layer, label in sorted(self._tried - unsettled):
            tried.setdefault(layer, []).append(label)
        return Schedule(
            self._kept.schedule.layers, {"ratio": round(self._ratio, 4), "tried": tried}
        )

    def _trials(self, times: Times) -> list[_Trial]:
        """At most one in each dispatch. A layer's turn comes less often, the more it has had."""
        shares, worth = _shares(self._best.plans.values(), times), {}
        for plan in (x for x in self._best.plans.values() if shares[x.name] >= _LEAST_SHARE):
            every = list(_alternatives(plan))
            fresh = [each for each in every if (each.layer, each.label) not in self._tried]
            if fresh:
                worth[fresh[0]] = shares[plan.name] / (2 + len(every) - len(fresh))
        trials, busy = list[_Trial](), set[str]()
        for each in sorted(worth, key=worth.__getitem__, reverse=True):
            if busy.isdisjoint(fused := self._best.plans[each.layer].fused):
                trials.append(each)
                busy.update(fused)
        return trials[: _MOST_TRIALS if self._has_profile else 1]

    def _with(self, trials: Iterable[_Trial]) -> _Candidate:
        """The best so far with these. Any other choice that they make illegal is the planner's."""
        layers = dict(self._best.schedule.layers)
        for each in trials:
            layers[each.layer] = {**layers.get(each.layer, {}), each.choice: each.value}
        return _Candidate(self._build.rescheduled(Schedule(layers).lenient()).planned().plans)

    def _compiled(self, candidate: _Candidate) -> Model:
        return self._build.rescheduled(candidate.schedule).model(with_source=False)

    def _try(self, trials: list[_Trial]) -> None:
        try:
            model = self._compiled(self._with(trials))
        except (CompileError, InputError):  # A GPU has declined a layer, or IREE a kernel.
            model = None
        winners, gains = list[_Trial](), dict(self._best.gains)
        for layers, before, after in self._compared(model, trials) if model else ():
            inside = [x.name for x in self._best.plans.values() if x.layers[0] in layers]
            own = [each for each in trials if each.layer in inside]
            gain = before - after - sum(gains.get(name, 0) for name in inside)
            if own and gain > _LEAST_GAIN * after:
                winners += own
                gains[own[0].layer] = gains.get(own[0].layer, 0) + gain
        self._tried.update((each.layer, each.label) for each in trials)
        if winners:
            self._best = _Candidate(self._with(winners).plans, gains, self._best.trials + winners)

    def _compared(
        self, model: Model, trials: list[_Trial]
    ) -> list[tuple[frozenset[str], float, float]]:
        """The time of each set of layers, before and in `model`. Unchanged ones show the drift."""
        runs = [self._times(each) for each in (self._start, model, model, self._start)]
        sets, rows = _joined(layers for run in runs[:2] for layers, _ in run), []
        changed = {
            self._best.plans[x].layers[0] for x in (*self._best.gains, *(t.layer for t in trials))
        }
        totals = [[sum(t for own, t in run if own & layers) for layers in sets] for run in runs]
        steady = [i for i, layers in enumerate(sets) if changed.isdisjoint(layers)]
        speeds = [sum(run[i] for i in steady) for run in totals]
        if min(speeds) > 0.1 * sum(totals[0]):
            totals = [
                [t * min(speeds) / s for t in run] for run, s in zip(totals, speeds, strict=True)
            ]
        for layers, a, b, c, d in zip(sets, *totals, strict=True):
            rows.append((layers, min(a, d), (b + c) / 2))
        return rows

    def _times(self, model: Model) -> Times:
        if not self._has_profile or not model.dispatches:
            layers = frozenset(name for each in self._best.plans.values() for name in each.layers)
            return [(layers, self._seconds(Session(model, self._threads), _PROFILE_SECONDS) * 1e6)]
        calls = min(max(round(_PROFILE_SECONDS / self._call_seconds), 3), 40)
        steps = profile(model, self._inputs, self._threads, calls=calls, with_peaks=False)
        return [(frozenset(each.layers), each.microseconds) for each in steps]

    def _seconds(self, session: Session, budget: float = _TURN_SECONDS) -> float:
        """Of a call, as the median of one turn."""
        times, end = list[float](), time.perf_counter() + budget
        while (start := time.perf_counter()) < end or len(times) < 2:
            session.run(self._inputs)
            times.append(time.perf_counter() - start)
            session.reset()
        return statistics.median_low(times)

    def _check(self) -> None:
        """Keep the claims if they stand above the noise, and drop them if they lose."""
        model, ratios = self._compiled(self._best), []
        for _ in range(_SESSIONS):
            pair = [Session(each, self._threads) for each in (model, self._kept_model)]
            for turn in range(_TURNS):
                seconds = {each: self._seconds(each) for each in pair[:: -1 if turn % 2 else 1]}
                ratios.append(seconds[pair[0]] / seconds[pair[1]])
        if is_faster(ratios):
            self._ratio *= statistics.median(ratios)
            self._kept = self._best = _Candidate(self._best.plans, self._best.gains)
            self._kept_model = model
        elif statistics.median(ratios) >= 1:
            self._best = self._kept


def is_faster(ratios: list[float]) -> bool:
    """By a sign test, and by enough to matter."""
    return sum(each < 1 for each in ratios) >= _WINS and statistics.median(ratios) < _MOST_RATIO


def _alternatives(plan: LayerPlan) -> Iterator[_Trial]:
    """The planner's favourite of each choice, then its second of each, and so on."""
    kernel, ranked = plan.choices["kernel"], []
    for name, values in plan.alternatives.items():
        others = (x for x in values if x != plan.choices[name] and (name, x) not in _NEVER_FASTER)
        ranked.append(
            [_Trial(plan.name, name, x, f"{kernel}: {name}={x}") for x in others][:_MOST_RANKS]
        )
    return (each for rank in zip_longest(*ranked) for each in rank if each)


def _shares(plans: Iterable[LayerPlan], times: Times) -> dict[str, float]:
    """Of a call's time. The layers of a dispatch divide it by their multiply-adds, more or less."""
    heads, total = {each.name: each for each in plans}, sum(each for _, each in times) or 1
    shares, named = dict.fromkeys(heads, 0.0), dict[str, list[LayerPlan]]()
    for each in heads.values():
        named.setdefault(each.layers[0], []).append(each)
    for layers, microseconds in times:
        weights = {x.name: math.sqrt(1 + x.multiply_adds) for n in layers for x in named.get(n, ())}
        for name, weight in weights.items():
            shares[name] += microseconds / total * weight / sum(weights.values())
    return shares


def _joined(sets: Iterable[frozenset[str]]) -> list[frozenset[str]]:
    """The unions of those that overlap."""
    homes: dict[str, frozenset[str]] = {}
    for each in sets:
        union = each.union(*(homes.get(name, ()) for name in each))
        homes |= dict.fromkeys(union, union)
    return list(dict.fromkeys(homes.values()))


def _read_progress(stored: Mapping[str, object]) -> tuple[set[tuple[str, str]], float]:
    match {"tried": {}, "ratio": 1.0, **stored}:
        case {"tried": dict() as tried, "ratio": int() | float() as ratio} if all(
            isinstance(each, list) for each in tried.values()
        ):
            return {(layer, str(each)) for layer in tried for each in tried[layer]}, ratio
    raise InputError('the schedule\'s "tuning" is damaged; delete that part to search anew')
