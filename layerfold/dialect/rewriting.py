"""Rewrite rules, and the one wrapper between them and MLIR's greedy pattern driver."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from numbers import Real
from types import UnionType
from typing import Any, cast, get_args, get_type_hints, overload

from iree.compiler import ir, rewrite

from layerfold.dialect.network import Network
from layerfold.dialect.op import OPS, Op, Value
from layerfold.dialect.types import require
from layerfold.errors import InputError, NetworkError, OpenSizeError, running

Replacement = Value | list[Value] | tuple[Value, ...] | None
_Rewrite = Callable[[Any], Replacement]
Kinds = tuple[type[Op], ...]

# Rules that settle replace a layer, and its replacements, a few times. Past either limit, they
# are taken to be in a cycle. The first catches most cycles at once, however large the network.
_GENERATIONS, _REWRITES_PER_OP = 1000, 100

_IN_A_RULE = "a rule can only build layers and return its replacement; to edit, write a pass"


@dataclass(frozen=True)
class Rule:
    """A function from an op of a class that it `matches` to its replacement, or else to None.

    With a `tolerance`, it is approximate: a result may be off by that share of its norm.
    """

    name: str
    matches: Kinds
    function: _Rewrite
    tolerance: float | None = None

    def __post_init__(self) -> None:
        check_tolerance(self.tolerance, f"rule {self.name}")


def check_tolerance(tolerance: object, owner: str) -> None:
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    if tolerance is not None and not (is_number and 0 <= cast(float, tolerance) < math.inf):
        raise InputError(f"{owner}: its tolerance must be a number from 0 up, not {tolerance!r}")


Watcher = Callable[[Rule, Op, Sequence[Value]], None]
"""Is shown each rewrite just before it is made."""


@overload
def rule(function: _Rewrite, *, tolerance: float | None = None) -> Rule: ...
@overload
def rule(*, tolerance: float | None = None) -> Callable[[_Rewrite], Rule]: ...
def rule(function: _Rewrite | None = None, *, tolerance: float | None = None) -> Any:
    """Make a rule for the op, the trait or the union that the argument is annotated with.

    `@rule(tolerance=0.01)` makes an approximate one, whose results the checking mode lets be off
    by that share of their norm.
    """
    if function is None:
        return partial(rule, tolerance=tolerance)
    if not callable(function):
        raise InputError("a rule is a function; give a tolerance by name: @rule(tolerance=0.01)")
    return Rule(function.__name__, matched_by(function, "rule"), function, tolerance)


def matched_by(function: Callable[..., object], role: str) -> Kinds:
    hint = get_type_hints(function).get(next(iter(signature(function).parameters), ""))
    kinds: tuple[Any, ...] = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    if not all(isinstance(kind, type) and issubclass(kind, Op) for kind in kinds):
        raise NetworkError(f"{role} {function.__name__}: annotate its argument with an op's class")
    return kinds


def apply_rules(network: Network, rules: Sequence[Rule], watcher: Watcher | None = None) -> int:
    """Rewrite `network` in place until no rule fires, and return how many did.

    Ops left unused are erased on the way, which MLIR will not do for ops that it does not know.
    """
    network.changing()
    driver = _Driver(network, rules, watcher)
    with network.module.context, network.restricted(_IN_A_RULE, building=True):
        patterns = rewrite.RewritePatternSet()
        for kind in driver.candidates:
            patterns.add(f"nn.{kind.mnemonic}", driver.visit)
        config = rewrite.GreedyRewriteConfig()
        config.use_top_down_traversal = True
        config.max_iterations = 2 * driver.budget  # Ours is spent first, and names the rule.
        rewrite.apply_patterns_and_fold_greedily(network.module, patterns.freeze(), config)
    if driver.failure:
        raise driver.failure
    return driver.fired


class _Driver:
    def __init__(self, network: Network, rules: Sequence[Rule], watcher: Watcher | None) -> None:
        self.network, self.watcher = network, watcher
        self.candidates = {
            kind: found
            for kind in OPS.values()
            if (found := [each for each in rules if issubclass(kind, each.matches)])
        }
        self.budget = _GENERATIONS + _REWRITES_PER_OP * len(network.body.operations)
        self.fired = 0
        self.generations: dict[Op, int] = {}
        self.failure: BaseException | None = None

    def visit(self, view: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
        """True means that nothing changed. An exception waits until MLIR's code has returned."""
        # A subgraph is a network of its own.
        if self.failure or view.operation.block != self.network.body:
            return True
        try:
            # MLIR would meet new layers only on its next sweep over the whole network.
            waiting, changed = [self.network.view(view.operation)], False
            while waiting:
                if not (op := waiting.pop()).is_erased:
                    changed |= self._rewrite(op, rewriter, waiting)
        except BaseException as error:
            self.failure, changed = error, True
        return not changed

    def _rewrite(self, op: Op, rewriter: rewrite.PatternRewriter, waiting: list[Op]) -> bool:
        if op.is_dead:
            self._sweep([op], rewriter)
            return True
        for candidate in self.candidates.get(type(op), ()):
            with running(_Firing(candidate, op)), self.network.tentatively() as built:
                if (values := self._replacement(candidate, op)) is None:
                    self.network.discard(built)
                    continue
            generation = self.generations.pop(op, 0) + 1
            self.generations |= dict.fromkeys(built, generation)
            sources = [x.producer for x in op.operands]
            rewriter.replace_op(self.network.release(op), [value.mlir for value in values])
            self._sweep([*sources, *built], rewriter)
            waiting += reversed(built)
            return True
        return False

    def _replacement(self, rule: Rule, op: Op) -> list[Value] | None:
        try:
            with self.network.before(op):
                returned = rule.function(op)
        except OpenSizeError:
            return None
        if returned is None:
            return None
        values = self.network.check_replacement(op.results, self._as_written(op, returned))
        ready = all(self.network.precedes(value, op) for value in values)
        require(ready, "its replacement must be computed before it")
        self.fired += 1
        settles = self.fired <= self.budget and self.generations.get(op, 0) < _GENERATIONS
        require(settles, "the rules keep firing, and never settle")
        if self.watcher:
            self.watcher(rule, op, values)
        return values

    def _as_written(self, op: Op, returned: Replacement) -> Replacement:
        """A size that only a call can show to be equal to the old one is given its spelling."""
        values = returned if isinstance(returned, list | tuple) else [returned]
        if len(values) != len(op.results) or not all(isinstance(x, Value) for x in values):
            return returned
        with self.network.before(op):
            pairs = zip(values, op.results, strict=True)
            return [self.network.respelled(cast(Value, new), old.shape) for new, old in pairs]

    def _sweep(self, suspects: list[Op | None], rewriter: rewrite.PatternRewriter) -> None:
        while suspects:
            if (op := suspects.pop()) and not op.is_erased and op.is_dead:
                suspects += [x.producer for x in op.operands]
                self.generations.pop(op, None)
                rewriter.erase_op(self.network.release(op))


@dataclass
class _Firing:
    """Spelled out only if there is an error."""

    rule: Rule
    op: Op

    def __str__(self) -> str:
        return f"rule {self.rule.name} on {self.op}"
