"""Spelling composite layers out in a small core, so that the lowerings stay small.

The core has its channels last, and does no arithmetic on 16-bit floats.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from layerfold.dialect import Network, Op, Rule
from layerfold.dialect.guards import find_guards
from layerfold.dialect.rewriting import Watcher
from layerfold.passes import fold_constants
from layerfold.passes.decompose import (
    attention,
    blockwise,
    convolution,
    detection,
    forms,
    matrix,
    movement,
    normalization,
    spectral,
)
from layerfold.passes.decompose.guards import switches_as_conditionals
from layerfold.passes.manager import RuleSet

Test = Callable[[Op], bool] | None

# The families count on the first two: on weights being constants, and on each layer's one form.
_FAMILIES = (
    *(fold_constants, forms, attention, blockwise, convolution),
    *(detection, matrix, movement, normalization, spectral),
)
_ALWAYS = (
    *fold_constants.RULES,
    *forms.EVERY_LOWERING,
    *attention.EVERY_LOWERING,
    *blockwise.EVERY_LOWERING,
)
RULES = tuple(rule for family in _FAMILIES for rule in family.RULES)


class _Decomposition(RuleSet):
    def apply(self, network: Network, watcher: Watcher) -> int:
        changes = switches_as_conditionals(network) + super().apply(network, watcher)
        # The body of a group may have brought switches of its own.
        return changes + (self.apply(network, watcher) if find_guards(network) else 0)


def decomposition(also: Sequence[Rule] = (), keep: Test = None, in_halves: Test = None) -> RuleSet:
    """The pass, with more rules.

    It spares the layers to `keep` for a lowering of their own, and those that stay `in_halves`.
    """

    def spared(rule: Rule) -> Test:
        always = rule in _ALWAYS
        return in_halves if rule is forms.halves_through_float32 else None if always else keep

    return _Decomposition("decompose", [sparing(each, spared(each)) for each in (*RULES, *also)])


def sparing(rule: Rule, spared: Test) -> Rule:
    if spared is None:
        return rule
    return replace(rule, function=lambda op: None if spared(op) else rule.function(op))
