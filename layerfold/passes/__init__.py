"""Rewrites from `nn` to `nn`, and the order that they run in."""

from collections.abc import Callable, Sequence
from functools import partial

from layerfold.dialect import Network, Rule, apply_rules
from layerfold.errors import InputError, unknown
from layerfold.passes import decompose, fold_reshapes, fold_transposes
from layerfold.passes.cleanup import merge_equal_ops, remove_dead_ops

__all__ = ["PASSES", "Pass", "optimize"]

Pass = Callable[[Network], int]
"""Changes a network in place, and returns the number of changes."""


def _applying(*rules: Rule) -> Pass:
    return partial(apply_rules, rules=rules)


_SIMPLIFYING: dict[str, Pass] = {
    "fold-transposes": _applying(*fold_transposes.RULES),
    "fold-reshapes": _applying(*fold_reshapes.RULES),
    "cse": merge_equal_ops,
    "dce": remove_dead_ops,
}
PASSES = _SIMPLIFYING | {"decompose": _applying(*decompose.RULES)}


def optimize(network: Network, passes: Sequence[str | Rule] | None = None) -> Network:
    """A new Network that computes the same with less work.

    By default, all of `PASSES` but `decompose` repeat until none changes anything. Given `passes`,
    which are names from that table or rules of your own, each runs once, in order.
    """
    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    network = network.copy()
    if passes is None:
        while sum(run(network) for run in _SIMPLIFYING.values()):
            pass
    for each in passes or ():
        if not isinstance(each, Rule) and each not in PASSES:
            raise InputError(unknown("pass", each, PASSES))
        (_applying(each) if isinstance(each, Rule) else PASSES[each])(network)
    return network
