"""From `switch` and `merge` to `conditional`."""

from functools import cmp_to_key

from layerfold.dialect import Merge, Network, Op, Switch, Value
from layerfold.dialect.guards import Guard, find_guards


def switches_as_conditionals(network: Network) -> int:
    """merge(f(switch(x, p)[0]), g(switch(x, p)[1])) -> conditional(p, x, g, f).

    Inner merges come first in the network, so each finds only plain layers on its branches.
    """
    guards = find_guards(network)
    merges = [op for op in network.ops if isinstance(op, Merge)]
    for merge in merges:
        ends = sorted(merge.operands, key=lambda end: not guards[end][-1].taken_if)
        branches = [_layers_before(end, guards) for end in ends]
        switch = next(op for op in branches[0] if isinstance(op, Switch))
        read = dict.fromkeys(
            x
            for end, layers in zip(ends, branches, strict=True)
            for op in layers
            for x in op.operands
            if guards.get(x) != guards[end]
        )
        subgraphs = [_subgraph(list(read), *pair) for pair in zip(branches, ends, strict=True)]
        with network.before(merge):
            result = network.conditional(switch.predicate, list(read), *subgraphs)
        if merge.result in guards:
            guards[result] = guards[merge.result]
        network.replace(merge, [result])
    for op in reversed(network.ops if guards else []):
        if op.results[0] in guards:
            network.erase(op)
    return len(merges)


def _layers_before(end: Value, guards: dict[Value, Guard]) -> list[Op]:
    """The layers on the branch of `end` that it depends on, in order."""
    found: set[Op] = set()
    pending = [end]
    while pending:
        value = pending.pop()
        if (op := value.producer) and op not in found and guards.get(value) == guards[end]:
            found.add(op)
            pending += op.operands

    def order(first: Op, second: Op) -> int:
        return -1 if first.mlir.is_before_in_block(second.mlir) else 1

    return sorted(found, key=cmp_to_key(order))


def _subgraph(inputs: list[Value], layers: list[Op], end: Value) -> Network:
    subgraph = Network()
    copies = {x: subgraph.input(f"x{index}", x.type) for index, x in enumerate(inputs)}
    for op in layers:
        if isinstance(op, Switch):
            copies.update(dict.fromkeys(op.results, copies[op.input]))
        else:
            copy = subgraph.rebuild(op, [copies[x] for x in op.operands])
            copies.update(zip(op.results, copy.results, strict=True))
    subgraph.output("y", copies[end])
    return subgraph
