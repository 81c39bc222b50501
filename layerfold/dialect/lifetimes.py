"""How long each tensor must be kept, if the layers run one by one and in order."""

from itertools import accumulate
from typing import NamedTuple

from layerfold.dialect.graph import Graph
from layerfold.dialect.op import Op, Value
from layerfold.dialect.ops.structural import Constant
from layerfold.support.dimensions import typical


class Lifetime(NamedTuple):
    """`value` takes `bytes` from the layer `network.ops[first]` to `[last]`, both included."""

    value: Value
    first: int
    last: int
    bytes: int


class Memory(NamedTuple):
    """`peak` bytes are live while `peak_layer` runs. `constants` are besides, and always live.

    This is of the graph as it stands: compiling fuses layers, and then needs less.
    Each open size counts as 256.
    """

    lifetimes: list[Lifetime]
    peak: int
    peak_layer: Op | None
    constants: int


def plan_memory(graph: Graph) -> Memory:
    ops = graph.ops
    end = max(len(ops) - 1, 0)
    firsts = dict.fromkeys(graph.sources, 0)
    lasts, constants = dict(firsts), 0
    for step, op in enumerate(ops):
        if isinstance(op, Constant):
            constants += op.result.type.bytes
        else:
            firsts |= dict.fromkeys(op.results, step)
            lasts |= dict.fromkeys((*op.operands, *op.results), step)
    lasts |= dict.fromkeys(graph.sinks, end)
    lifetimes = [Lifetime(x, first, lasts[x], typical(x.type.bytes)) for x, first in firsts.items()]
    changes = [0] * (end + 2)
    for each in lifetimes:
        changes[each.first] += each.bytes
        changes[each.last + 1] -= each.bytes
    live = list(accumulate(changes))
    return Memory(lifetimes, max(live), ops[live.index(max(live))] if ops else None, constants)
