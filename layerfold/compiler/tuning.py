"""The tuner: a search of the layers' alternatives, by measurement.

A round tries one alternative in each of the dispatches that matter most, all in one compilation,
and a profile tells which of them gained. So each is measured in place, with the caches as the
layers before leave them. Those gains are only claims: they enter the result when whole calls,
timed in turns, bear them out.
"""

import hashlib
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest

from layerfold.compiler.build import Build
from layerfold.errors import CompileError, InputError, ScheduleError, printable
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
_LEAST_GAIN = 0.025
# Profiles, in turns with the best so far: to give a trial up, and to believe it.
_FIRST_PAIRS, _PAIRS = 2, 6
# A fair coin wins so many turns once in a hundred checks. Each Session's memory lies differently.
_SESSIONS, _TURNS, _WINS, _MOST_RATIO = 3, 8, 18, 0.995
_BURST_SECONDS, _TURN_SECONDS, _PROFILE_SECONDS = 0.002, 0.08, 0.06
_NEVER_FASTER = {("kernel", "portable"), ("post_ops", False)}


@dataclass(frozen=True)
class _Trial:
    layer: str
    choice: str
    value: Choice
    label: str


@dataclass(frozen=True, eq=False)
class _Candidate:
    """Its `trials` are those that no check has yet borne out. They claim to save `gain` us."""

    plans: Mapping[str, LayerPlan]
    model: Model
    trials: Sequence[_Trial] = ()
    gain: float = 0.0


def _schedule(plans: Mapping[str, LayerPlan]) -> Schedule:
    changed = (each for each in plans.values() if each.overrides)
    return Schedule({each.name: {LAYER: each.layer, **each.overrides} for each in changed})


class Tuner:
    def __init__(self, build: Build, seconds: float, inputs: Arrays | None) -> None:
        if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
            raise InputError(f"seconds must be a number from 0 on, not {seconds!r}")
        self._end, self._build = time.monotonic() + seconds, build
        self._threads, progress = build.options.threads, build.options.scheduled.tuning
        self._subject = _subject(build)
        if (earlier := progress.get("for", self._subject)) != self._subject:
            raise ScheduleError(
                f"the schedule was tuned for {printable(str(earlier))}, and this is "
                f'{self._subject}; use another file, or delete its "tuning" to start from it'
            )
        plans, model = build.planned().plans, build.model(with_source=False)
        self._kept = self._best = _Candidate(plans, model)
        self._inputs = given_or_noise(model.inputs, inputs)
        self._tried, self._ratio = _read_progress(progress)
        self._call_seconds = self._seconds(Session(model, self._threads))
        self._has_profile = bool(model.dispatches) and not model.plan.carried

    def run(self, after_round: Callable[[Schedule], object]) -> Schedule:
        """It makes one round however short the time is, so that each call gets further."""
        times, longest = self._times(self._kept.model), 0.0
        is_first = True
        reserve = _SESSIONS * _TURNS * (_TURN_SECONDS + 8 * self._call_seconds)
        while (began := time.monotonic()) + 1.5 * longest + reserve < self._end or is_first:
            if not (trials := self._trials(times)):
                break
            earlier, is_first = self._best, False
            self._try(trials)
            longest = max(longest / 2, time.monotonic() - began)
            is_due = self._best.gain >= _WORTH_CHECKING * sum(each for _, each in times)
            if is_due and self._best is not earlier and time.monotonic() + 2 * reserve < self._end:
                self._check()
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
        progress = {"for": self._subject, "ratio": round(self._ratio, 4), "tried": tried}
        return Schedule(_schedule(self._kept.plans).layers, progress)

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

    def _with(self, trials: Sequence[_Trial], gain: float = 0.0) -> _Candidate:
        """The best so far with these. Any other choice that they make illegal is the planner's."""
        best, layers = self._best, dict(_schedule(self._best.plans).layers)
        for each in trials:
            layers[each.layer] = {**layers.get(each.layer, {}), each.choice: each.value}
        plans = self._build.rescheduled(Schedule(layers).lenient()).planned().plans
        return _Candidate(plans, self._compiled(plans), [*best.trials, *trials], best.gain + gain)

    def _compiled(self, plans: Mapping[str, LayerPlan]) -> Model:
        return self._build.rescheduled(_schedule(plans)).model(with_source=False)

    def _try(self, trials: list[_Trial]) -> None:
        with suppress(CompileError, ScheduleError):  # IREE fails on a kernel, or a GPU declines it.
            if gains := self._gains(self._with(trials).model, trials):
                self._best = self._with(list(gains), sum(gains.values()))
        self._tried.update((each.layer, each.label) for each in trials)

    def _gains(self, model: Model, trials: list[_Trial]) -> dict[_Trial, float]:
        """The microseconds that each saves, if it clearly does. Unchanged layers show the drift."""
        runs = [(self._times(self._best.model), self._times(model))]
        sets = _joined(layers for run in runs[0] for layers, _ in run)
        inside = {x: [t for t in trials if self._best.plans[t.layer].layers[0] in x] for x in sets}
        ratios = {each: list[float]() for each in sets if inside[each]}
        for pair in range(_PAIRS):
            if pair:
                runs.append((self._times(self._best.model), self._times(model)))
            old, new = ({x: _total(run, x) for x in sets} for run in runs[-1])
            least = _LEAST_SHARE / 2 * sum(old.values())
            steady = [new[x] / old[x] for x in sets if not inside[x] and old[x] > least]
            drift = statistics.median(steady) if steady[2:] else 1.0
            for each, own in ratios.items():
                own.append(new[each] / old[each] / drift)
            if pair + 1 >= _FIRST_PAIRS:
                ratios = {x: own for x, own in ratios.items() if statistics.mean(own) < 1}
            if not ratios:
                break
        saved = {x: 1 - statistics.median(own) for x, own in ratios.items() if sorted(own)[-2] < 1}
        clear = (each for each in saved if saved[each] > _LEAST_GAIN)
        return {t: saved[x] * old[x] / len(inside[x]) for x in clear for t in inside[x]}

    def _times(self, model: Model) -> Times:
        if not self._has_profile or not model.dispatches:
            layers = frozenset(name for each in self._best.plans.values() for name in each.layers)
            return [(layers, self._seconds(Session(model, self._threads), _PROFILE_SECONDS) * 1e6)]
        calls = min(max(round(_PROFILE_SECONDS / self._call_seconds), 3), 40)
        steps = profile(model, self._inputs, self._threads, calls=calls, with_peaks=False)
        return [(frozenset(each.layers), each.microseconds) for each in steps]

    def _seconds(self, session: Session, budget: float = _BURST_SECONDS) -> float:
        """Of a call, as the median of a burst."""
        times, end = list[float](), time.perf_counter() + budget
        while (start := time.perf_counter()) < end or len(times) < 2:
            session.run(self._inputs)
            times.append(time.perf_counter() - start)
            session.reset()
        return statistics.median_low(times)

    def _turn(self, pair: list[Session]) -> float:
        """The ratio of their times. They alternate quickly, since a machine's speed drifts."""
        ratios, end = list[float](), time.perf_counter() + _TURN_SECONDS
        while len(ratios) < 2 or time.perf_counter() < end:
            seconds = {each: self._seconds(each) for each in pair[:: -1 if len(ratios) % 2 else 1]}
            ratios.append(seconds[pair[0]] / seconds[pair[1]])
        return statistics.median(ratios)

    def _check(self) -> None:
        """Keep the claims if they stand above the noise, and drop them if they lose."""
        ratios = list[float]()
        for _ in range(_SESSIONS):
            pair = [Session(each, self._threads) for each in (self._best.model, self._kept.model)]
            ratios += (self._turn(pair) for _ in range(_TURNS))
        if is_faster(ratios):
            self._ratio *= statistics.median(ratios)
            self._kept = self._best = replace(self._best, trials=(), gain=0.0)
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


def _total(times: Times, layers: frozenset[str]) -> float:
    return sum(each for own, each in times if own & layers) or math.ulp(1)


def _joined(sets: Iterable[frozenset[str]]) -> list[frozenset[str]]:
    """The unions of those that overlap."""
    homes: dict[str, frozenset[str]] = {}
    for each in sets:
        union = each.union(*(homes.get(name, ()) for name in each))
        homes |= dict.fromkeys(union, union)
    return list(dict.fromkeys(homes.values()))


def _subject(build: Build) -> str:
    """What is measured. A model that is only retrained is the same."""
    layers = [(op.name, op.mnemonic, [str(y.shape) for y in op.results]) for op in build.network]
    digest, options = hashlib.sha256(ascii(layers).encode()).hexdigest()[:8], build.options
    targets = ",".join(each.name for each in options.targets) + " in float16" * options.float16
    return f"model {digest} on {targets} with {options.threads} thread(s)"


def _read_progress(stored: Mapping[str, object]) -> tuple[set[tuple[str, str]], float]:
    match {"tried": {}, "ratio": 1.0, **stored}:
        case {"tried": dict() as tried, "ratio": int() | float() as ratio} if all(
            isinstance(each, list) for each in tried.values()
        ):
            return {(layer, str(each)) for layer in tried for each in tried[layer]}, ratio
    raise InputError('the schedule\'s "tuning" is damaged; delete that part to search anew')
