"""From `switch` and `merge` to `conditional`."""

from collections import Counter, defaultdict

from layerfold.dialect import Conditional, Merge, Network, Op, Switch, Value
from layerfold.dialect.guards import Guard, find_guards


def switches_as_conditionals(network: Network) -> int:
    """merge(f(switch(x, p)[0]), g(switch(x, p)[1])) -> conditional(p, x, g, f).

    Inner merges go first, so each finds only plain layers on its branches.
    """
    if not (guards := find_guards(network)):
        return 0
    branches = _Branches(network, guards)
    merges = [op for op in network.ops if isinstance(op, Merge)]
    for merge in sorted(merges, key=lambda op: -len(guards[op.first])):
        branches.close(merge)
    for op in reversed(network.ops):
        if op.results[0] in guards:
            network.erase(op)
    return len(merges)


class _Branches:
    """Each layer on a branch moves into one conditional: that of the first merge after it."""

    def __init__(self, network: Network, guards: dict[Value, Guard]) -> None:
        self.network, self.guards = network, guards
        self.switches: dict[Guard, Switch] = {}
        self.waiting: dict[Guard, set[Op]] = defaultdict(set)
        self.handed_out: dict[Value, Value] = {}
        for op in network.ops:
            if isinstance(op, Switch):
                self.switches.setdefault(guards[op.results[1]], op)
            elif op.results[0] in guards and not isinstance(op, Merge):
                self.waiting[guards[op.results[0]]].add(op)

    def close(self, merge: Merge) -> None:
        """The conditional also hands out the values of its branches that later layers read."""
        ends = sorted(merge.operands, key=lambda end: not self.guards[end][-1].taken_if)
        sides = [self._take(self.guards[end], merge) for end in ends]
        layers = [op for side in sides for op in side]
        made = dict.fromkeys(value for op in layers for value in op.results)
        reads = Counter([*ends, *(x for op in layers for x in op.operands)])
        read = [x for x in reads if x not in made]
        kept = [x for x in made if len(list(x.mlir.uses)) > reads[x]]
        subgraphs = [
            _subgraph(read, side, [end, *kept]) for side, end in zip(sides, ends, strict=True)
        ]
        predicate = self.switches[self.guards[ends[0]]].predicate
        with self.network.before(merge):
            op = self.network.build(
                Conditional, predicate, [self._outside(x, ends) for x in read], *subgraphs
            )
        self.handed_out.update(zip(kept, op.results[1:], strict=True))
        if guard := self.guards.get(merge.result):
            self.guards.update(dict.fromkeys(op.results, guard))
            self.waiting[guard].add(op)
        self.network.replace(merge, op.results[:1])

    def _take(self, guard: Guard, merge: Merge) -> list[Op]:
        taken = {op for op in self.waiting[guard] if self.network.precedes(op.results[0], merge)}
        self.waiting[guard] -= taken
        return sorted(taken, key=self.network.position)

    def _outside(self, value: Value, ends: list[Value]) -> Value:
        """What stands for `value` off the branches of `ends`."""
        if self.guards.get(value) not in [self.guards[end] for end in ends]:
            return value
        source = value.producer
        return source.input if isinstance(source, Switch) else self.handed_out[value]


def _subgraph(inputs: list[Value], layers: list[Op], outputs: list[Value]) -> Network:
    """It gives zeros for those of `outputs` that the other branch computes."""
    subgraph = outputs[0].network.blank()
    copies = {x: subgraph.input(f"x{index}", x.type) for index, x in enumerate(inputs)}
    subgraph.copy_layers(layers, copies)
    for index, x in enumerate(outputs):
        value = copies.get(x) or subgraph.fill(x.shape, result=x.type)
        subgraph.output(f"y{index}", value)
    return subgraph
