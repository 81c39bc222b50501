"""Rewrites from `nn` to `nn`, and the order that they run in."""

from collections.abc import Callable, Sequence
from functools import partial

from layerfold.dialect import Group, Network, PreCompiled, Rule, Value, apply_rules, rule
from layerfold.errors import InputError, unknown
from layerfold.passes import decompose, fold_constants, fold_reshapes, fold_transposes
from layerfold.passes.cleanup import merge_equal_ops, remove_dead_ops

__all__ = ["PASSES", "Pass", "optimize"]

Pass = Callable[[Network], int]
"""Changes a network in place, and returns the number of changes."""


def _applying(*rules: Rule) -> Pass:
    return partial(apply_rules, rules=rules)


_SIMPLIFYING: dict[str, Pass] = {
    "fold-constants": _applying(*fold_constants.RULES),
    "fold-transposes": _applying(*fold_transposes.RULES),
    "fold-reshapes": _applying(*fold_reshapes.RULES),
    "cse": merge_equal_ops,
    "dce": remove_dead_ops,
}
PASSES = _SIMPLIFYING | {"decompose": decompose.decompose}


def optimize(network: Network, passes: Sequence[str | Rule] | None = None) -> Network:
    """A new Network that computes the same with less work.

    By default, all of `PASSES` but `decompose` repeat until none changes anything. Given `passes`,
    which are names from that table or rules of your own, each runs once, in order.
    """
    if not isinstance(network, Network):
        raise InputError(f"expected a Network, but got {type(network).__name__}")
    network = network.copy()
    if passes is None:
        while sum(_throughout(run, network) for run in _SIMPLIFYING.values()):
            pass
    for each in passes or ():
        if not isinstance(each, Rule) and each not in PASSES:
            raise InputError(unknown("pass", each, PASSES))
        _throughout(_applying(each) if isinstance(each, Rule) else PASSES[each], network)
    return network


def to_core(network: Network, is_callable: Callable[[PreCompiled], bool]) -> Network:
    """A new Network, optimized, with only the layers that are lowered."""

    @rule
    def compile_anew(op: PreCompiled) -> list[Value] | None:
        """pre_compiled(x) -> body(x), when its module cannot be called."""
        return None if is_callable(op) else op.network.inline(op.body, op.inputs)

    network = network.copy()
    _throughout(partial(decompose.decompose, also=[compile_anew]), network)
    return optimize(network)


def _throughout(run: Pass, network: Network) -> int:
    """Run a pass on a network, and on its branches and loops. A group is left whole."""
    changes = run(network)
    for op in network.ops:
        if len(op.mlir.regions) and not isinstance(op, Group):
            subgraphs = op.subgraphs
            if inner := sum(_throughout(run, each) for each in subgraphs.values()):
                with network.before(op):
                    rebuilt = network.rebuild(op, None, **subgraphs)
                network.replace(op, rebuilt.results)
                changes += inner
    return changes
