"""The passes by name, and the order that they run in."""

from collections.abc import Sequence
from typing import NamedTuple

from layerfold.dialect import Filtering, Pooling, Rule, Spatial
from layerfold.passes import (
    absorb_transposes,
    decompose,
    fold_activations,
    fold_affine,
    fold_broadcasts,
    fold_constants,
    fold_conversions,
    fold_padding,
    fold_reshapes,
    fold_transposes,
    layout,
    recognize_attention,
    recognize_blocks,
    recognize_functions,
)
from layerfold.passes.cleanup import cse, dce
from layerfold.passes.debugging import insert_debug
from layerfold.passes.manager import Pass, Repeat, RuleSet, Step
from layerfold.passes.merge_projections import merge_projections
from layerfold.passes.precision import reduce_to_float16


class Named(NamedTuple):
    step: Step
    summary: str


def named(*steps: Rule | Pass | RuleSet) -> dict[str, Named]:
    """Each under its name, with dashes. Its summary is the first line of its docstring."""

    def summary(step: Rule | Pass | RuleSet) -> str:
        if isinstance(step, RuleSet):
            return ", ".join(dashed(each.name) for each in step.rules)
        return (step.function.__doc__ or "").strip().partition("\n")[0].rstrip(":")

    return {dashed(step.name): Named(step, summary(step)) for step in steps}


def dashed(name: str) -> str:
    return name.replace("_", "-")


_FOLDS = (
    RuleSet("fold-constants", fold_constants.RULES),
    RuleSet("fold-transposes", fold_transposes.RULES),
    RuleSet("fold-reshapes", fold_reshapes.RULES),
    RuleSet("fold-broadcasts", fold_broadcasts.RULES),
    RuleSet("fold-padding", fold_padding.RULES),
    RuleSet("fold-activations", fold_activations.RULES),
    RuleSet("fold-affine", fold_affine.RULES),
    RuleSet("fold-conversions", fold_conversions.RULES),
)
_FOLD = RuleSet("fold", [each for family in _FOLDS for each in family.rules])
_RECOGNIZE = RuleSet("recognize-blocks", recognize_blocks.RULES)
_FUNCTIONS = RuleSet("recognize-functions", recognize_functions.RULES)
_ABSORB = RuleSet("absorb-transposes", absorb_transposes.RULES)
_ATTENTION = RuleSet("recognize-attention", recognize_attention.RULES)
_RECOGNIZERS = _ATTENTION, _RECOGNIZE, _FUNCTIONS, _ABSORB
_PROPAGATE = layout.propagation(Filtering, Pooling)


def _while_gaining(*steps: Step) -> Repeat:
    """Each change leaves fewer layers or bytes moved, or sinks a reshape, so a few rounds do.

    The network is right after any of them: the limit bounds the time, and is no error.
    """
    return Repeat(steps, limit=24, must_settle=False)


def _settled(fold: RuleSet, propagate: Pass) -> Repeat:
    return _while_gaining(_while_gaining(fold, cse), propagate)


# Functions are recognized first, before their constants are folded into weights. Blocks are last,
# since a transpose that has become one, or a part of a product, no longer composes.
_DEFAULT = (
    dce,
    _FUNCTIONS,
    layout.channels_last,
    _while_gaining(_settled(_FOLD, _PROPAGATE), *_RECOGNIZERS),
)

RULES = named(
    *(each for family in (*_FOLDS, *_RECOGNIZERS) for each in family.rules),
    layout.channels_last,
    fold_broadcasts.equalize_ranks,
)
PASSES = {
    "default": Named(_DEFAULT, "What `optimize` and `compile` run, unless given other passes."),
    "fold": Named(_FOLD, "The rules of all the `fold-` passes, together."),
    **named(*_FOLDS, *_RECOGNIZERS, _PROPAGATE, cse, dce, reduce_to_float16, insert_debug),
    "decompose": Named(decompose.decomposition(), "Spell composite layers out in simpler ones."),
}
"""Every pass of ours, by name. The name of a rule serves as a pass too."""


def default_with(rules: Sequence[Rule], passes: Sequence[Step]) -> Step:
    """Users' rules see the network before ours do and after, but never in turn with them."""
    theirs = [RuleSet("plugin-rules", rules)] if rules else []
    return [*theirs, _DEFAULT, *theirs, *passes, *([cse, dce] if rules or passes else [])]


def to_core(spell_out: RuleSet, tidy: bool) -> Step:
    """From any network to the layers that are lowered. With `tidy`, what that leaves is folded."""
    rules = [each for each in _FOLD.rules if each is not fold_transposes.transpose_as_weights_flag]
    folding = _settled(RuleSet("fold", rules), layout.propagation(Spatial))
    return (spell_out, folding, spell_out, merge_projections, dce) if tidy else (spell_out, dce)
