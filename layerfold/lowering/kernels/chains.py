"""Chains of layers that one kernel computes depth first, a row at a time.

Each link keeps, in a ring, just the rows that the next one's window covers. They stay in cache, and
threads need no barrier between the links: each computes for itself the few rows where they meet.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from layerfold.dialect import FullyConnected, MultiplyAccumulate, Network, Op, Slide, Value
from layerfold.lowering.expressions import Expr, as_index, where
from layerfold.lowering.kernels.batched import Batched
from layerfold.lowering.kernels.depthwise import Depthwise
from layerfold.lowering.kernels.dynamic_range import DynamicRange
from layerfold.lowering.kernels.elementwise import Elementwise
from layerfold.lowering.kernels.fusion import Fusion, fuse
from layerfold.lowering.kernels.instruction_set import InstructionSet
from layerfold.lowering.kernels.kernel import Kernel, Pixels
from layerfold.lowering.kernels.matrix import Matrix
from layerfold.lowering.kernels.normalization import Exponentials, LayerNorm
from layerfold.lowering.kernels.pooling import Pool
from layerfold.lowering.kernels.reduction import Reduce
from layerfold.lowering.kernels.resize import Resample
from layerfold.lowering.kernels.stage import Stage
from layerfold.lowering.kernels.tail import Tail
from layerfold.lowering.kernels.winograd import Winograd
from layerfold.lowering.loops import loop
from layerfold.lowering.work import work_of

Family = type[Stage[Any]]
FAMILIES: tuple[Family, ...] = (
    Winograd,
    DynamicRange,
    Matrix,
    Depthwise,
    Batched,
    Pool,
    Resample,
    Reduce,
    Exponentials,
    LayerNorm,
    Elementwise,
)
"""A layer goes to the first that takes it."""

# A smaller tensor stays in a core's L2 cache anyway, so only threads gain by not storing it.
_WORTH_A_RING = 1024 * 1024
# Each row reads all the weights and all the rings, so these must stay in that cache.
_MOST_BYTES = 384 * 1024
# A narrower row makes poor tiles.
_LEAST_WIDTH = 12
# Threads may repeat this share of the work. And a dispatch can bind only so many buffers.
_MOST_REPEATED, _MOST_LINKS, _MOST_TENSORS = 0.08, 6, 8


@dataclass(frozen=True)
class Link:
    family: Family
    fusion: Fusion

    @property
    def op(self) -> Op:
        return self.fusion.ops[0]

    @property
    def window(self) -> Slide | None:
        return self.family.window(self.op) if self.has_rows else None

    @property
    def has_rows(self) -> bool:
        shape = self.op.result.shape
        is_image = len(shape) == 4 and shape[0] == 1 and shape[2] >= _LEAST_WIDTH
        return self.family.has_rows and is_image and not isinstance(self.op, FullyConnected)


@dataclass
class Chain:
    links: list[Link]

    @property
    def ops(self) -> list[Op]:
        return [op for link in self.links for op in link.fusion.ops]

    @property
    def name(self) -> str:
        return " + ".join(link.family.name for link in self.links)

    @property
    def result(self) -> Value:
        return self.links[-1].fusion.result

    @property
    def reads(self) -> list[Value]:
        made = {link.fusion.result for link in self.links}
        return list(
            dict.fromkeys(x for link in self.links for x in link.fusion.reads if x not in made)
        )

    @property
    def work(self) -> int:
        return sum(work_of(link.op) for link in self.links)

    def emit(self, kernel: Kernel, tensors: Mapping[Value, Pixels], target: Pixels) -> None:
        rings = {
            a.fusion.result: _ring(kernel, a.fusion.result, b) for a, b in pairwise(self.links)
        }
        stages, isa = [], kernel.isa
        for link, memory in zip(self.links, [*rings.values(), target], strict=True):
            kernel.isa = isa.suited_to(link.op) if isinstance(link.op, MultiplyAccumulate) else isa
            tail = Tail(link.fusion, kernel, {**tensors, **rings}, memory)
            stages.append(link.family(link.op, kernel, tail, by_rows=bool(rings)))
        if not rings:
            return stages[0].whole()
        start, stop = kernel.share(self.result.shape[1])
        with loop(start, stop) as y:
            return _row(stages, as_index(y), as_index(start))


def _ring(kernel: Kernel, x: Value, reader: Link) -> Pixels:
    (_, _, width, channels), window = x.shape, reader.window
    assert window
    return Pixels(
        kernel.scratch(window.span * width * channels, x.type.dtype), channels, width, window.span
    )


def _row(stages: Sequence[Stage[Any]], y: Expr, first: Expr) -> None:
    """Row `y` of the last stage, which began at `first`, after the rows that it newly needs."""
    *earlier, stage = stages
    tail, window = stage.tail, stage.window(stage.op)
    if earlier and window and window.is_trivial:
        _row(earlier, y, first)
    elif earlier and window:

        def edge(row: Expr, reach: int) -> Expr:
            return (row * window.stride + (reach - window.before)).maximum(0).minimum(window.extent)

        start = where(y.equals(first), edge(first, 0), edge(y - 1, window.span))
        with loop(start, edge(y, window.span)) as needed:
            _row(earlier, as_index(needed), edge(first, 0))
    tail.target = tail.target.around(y)
    if isinstance(stage, Elementwise):
        tail.tensors = {x: memory.around(y) for x, memory in tail.tensors.items()}
    stage.row(y)


def find_chains(
    network: Network,
    isa: InstructionSet,
    families: Sequence[Family],
    threads: int,
    spared: Container[Op],
) -> list[Chain]:
    """Every layer that has a kernel is in one of them, but for those that are `spared`."""
    ops, links = network.ops, list[Link]()
    taken = {op for op in ops if op in spared or not any(y.type.size for y in op.results)}
    # An elementwise layer gets a kernel of its own only if it can follow no other.
    for chosen in ([f for f in families if f is not Elementwise], [Elementwise]):
        for op in (each for each in ops if each not in taken):
            if family := next((each for each in chosen if each.takes(op, isa)), None):
                links.append(Link(family, fuse(op, taken, isa)))
                taken.update(links[-1].fusion.ops)
    chains: dict[Value, Chain] = {}
    for link in sorted(links, key=lambda each: network.position(each.fusion.ops[-1])):
        before = (chains[x] for x in link.fusion.reads if x in chains)
        chain = next((each for each in before if _joins(each, link, threads)), None)
        chains[link.fusion.result] = Chain(
            [*(chains.pop(chain.result).links if chain else ()), link]
        )
    return list(chains.values())


def _joins(chain: Chain, link: Link, threads: int) -> bool:
    x, readers = chain.result, link.fusion.ops if link.family is Elementwise else [link.op]
    is_private = not x.is_output and all(user in readers for user in x.users)
    if not is_private or not chain.links[-1].has_rows or not link.window:
        return False
    if link.family is Elementwise and x.shape != link.op.result.shape:
        return False
    longer = Chain([*chain.links, link])
    if len(longer.links) > _MOST_LINKS or len(longer.reads) > _MOST_TENSORS:
        return False
    held = sum(op.weights.type.bytes for op in longer.ops if isinstance(op, MultiplyAccumulate))
    shared, repeated = 0, 0.0
    for maker, reader in reversed(list(pairwise(longer.links))):
        made, window = maker.fusion.result.type, reader.window
        assert window
        held += made.bytes // made.shape[1] * window.span
        shared = max((shared - 1) * window.stride + window.span, 0)
        repeated += shared * (threads - 1) / made.shape[1] * work_of(maker.op)
    pays = threads > 1 or x.type.bytes >= _WORTH_A_RING
    return pays and held <= _MOST_BYTES and repeated <= _MOST_REPEATED * longer.work
