"""Spelling composite layers out in a small core, so that the lowerings stay small.

The core has its channels last, and does no arithmetic on 16-bit floats.
"""

from collections.abc import Sequence

from layerfold.dialect import Network, Rule, apply_rules
from layerfold.dialect.guards import find_guards
from layerfold.passes import fold_constants
from layerfold.passes.decompose import (
    convolution,
    detection,
    forms,
    matrix,
    movement,
    normalization,
    spectral,
)
from layerfold.passes.decompose.guards import switches_as_conditionals

# The families count on the first two: on weights being constants, and on each layer's one form.
_FAMILIES = fold_constants, forms, convolution, detection, matrix, movement, normalization, spectral
RULES = tuple(rule for family in _FAMILIES for rule in family.RULES)


def decompose(network: Network, also: Sequence[Rule] = ()) -> int:
    changes = switches_as_conditionals(network) + apply_rules(network, [*RULES, *also])
    # The body of a group may have brought switches of its own.
    return changes + (decompose(network, also) if find_guards(network) else 0)
