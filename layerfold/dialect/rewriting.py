"""Rewrite rules, and the one wrapper between them and MLIR's greedy pattern driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, get_type_hints

from iree.compiler import ir, rewrite

from layerfold.dialect.network import Network
from layerfold.dialect.op import OPS, Op, Value
from layerfold.dialect.types import require
from layerfold.errors import NetworkError, blaming

Replacement = Value | list[Value] | tuple[Value, ...] | None

# Rules that settle rewrite each op a few times. Past this, they are taken to be in a cycle.
_REWRITES_PER_OP = 100


@dataclass(frozen=True)
class Rule:
    """A function from an op of class `matches` to its replacement, or to None to leave it."""

    name: str
    matches: type[Op]
    function: Callable[[Any], Replacement]


def rule(function: Callable[[Any], Replacement]) -> Rule:
    """Make a rule for the op, or the trait, that the function's argument is annotated with."""
    matches = next(iter(get_type_hints(function).values()), None)
    if not (isinstance(matches, type) and issubclass(matches, Op)):
        raise NetworkError(f"rule {function.__name__}: annotate its argument with an op's class")
    return Rule(function.__name__, matches, function)


def apply_rules(network: Network, rules: Sequence[Rule]) -> int:
    """Rewrite `network` in place until no rule fires, and return how many did.

    Ops left unused are erased on the way, which MLIR will not do for ops that it does not know.
    """
    budget, fired = _REWRITES_PER_OP * (len(network.ops) + 1), 0

    def visit(candidates: list[Rule], view: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
        """True means that nothing changed."""
        nonlocal fired
        if view.operation.block != network.body:  # A subgraph is a network of its own.
            return True
        op = network.view(view.operation)
        if op.is_dead:
            rewriter.erase_op(network.release(op))
            return False
        for candidate in candidates:
            with blaming(f"rule {candidate.name} on {op}"):
                if (values := _replacement(candidate, op)) is None:
                    continue
                fired += 1
                require(fired <= budget, "the rules keep firing, and never settle")
                replacements = network.check_replacement(op, values)
            rewriter.replace_op(network.release(op), replacements)
            return False
        return True

    with network.module.context:
        patterns = rewrite.RewritePatternSet()
        for mnemonic, kind in OPS.items():
            candidates = [each for each in rules if issubclass(kind, each.matches)]
            patterns.add(f"nn.{mnemonic}", partial(visit, candidates))
        config = rewrite.GreedyRewriteConfig()
        config.use_top_down_traversal = True
        config.max_iterations = 2 * budget  # Ours is spent first, and names the rule.
        rewrite.apply_patterns_and_fold_greedily(network.module, patterns.freeze(), config)
    return fired


def _replacement(rule: Rule, op: Op) -> Sequence[Value] | None:
    with op.network.before(op):
        values = rule.function(op)
    return values if values is None or isinstance(values, list | tuple) else [values]
