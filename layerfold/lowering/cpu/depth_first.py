"""Depth-first fusion: several layers that one kernel computes a row at a time.

Each keeps, in a line buffer, just the rows that the next one's window covers. They stay in cache,
and threads need no barrier between the layers: each computes the few rows where they meet itself.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from layerfold.dialect import FullyConnected, MultiplyAccumulate, Network, Op, Slide, Value
from layerfold.lowering.cpu.elementwise import Elementwise
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.cpu.work import work_of
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import Expr, as_index, where
from layerfold.lowering.emit.loops import loop
from layerfold.lowering.kernels.followers import Fusion, fusions
from layerfold.lowering.kernels.pixels import Pixels, is_broadcast
from layerfold.lowering.kernels.planner import blaming_users
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.lowering.scheduling import Choices, Scheduling
from layerfold.support.dimensions import typical

AnyFamily = type[Family[Any, Any]]

# In L2 caches. A smaller tensor stays close anyway, so only threads gain by not storing it.
_WORTH_A_LINE_BUFFER = 2
# Each row reads all the weights and all the line buffers, so these must stay in that cache.
_MOST_HELD = 0.75
# A narrower row makes poor tiles.
_LEAST_WIDTH = 12
# Threads may repeat this share of the work. And a dispatch can bind only so many buffers.
_MOST_REPEATED, _MOST_MEMBERS, _MOST_TENSORS = 0.08, 6, 8
_MOST_PIECES, _LEAST_WORK_IN_A_PIECE = 4, 2_000_000


@dataclass(frozen=True)
class FusedLayer:
    """A layer with its post-ops, and the family of its kernel."""

    family: AnyFamily
    fusion: Fusion
    choices: Choices

    @property
    def op(self) -> Op:
        return self.fusion.ops[0]

    @property
    def window(self) -> Slide | None:
        return self.family.window(self.op) if self.has_rows else None

    @property
    def has_rows(self) -> bool:
        shape = self.op.result.shape
        is_image = len(shape) == 4 and shape[0] == 1 and typical(shape[2]) >= _LEAST_WIDTH
        is_able = self.family.has_rows and self.family.row is not Family.row
        return is_able and is_image and not isinstance(self.op, FullyConnected)


@dataclass(frozen=True)
class FusedGroup:
    """The layers of one kernel. Each member but the first reads the one before it."""

    members: Sequence[FusedLayer]

    @property
    def ops(self) -> list[Op]:
        return [op for member in self.members for op in member.fusion.ops]

    @property
    def name(self) -> str:
        return " + ".join(member.family.name for member in self.members)

    @property
    def result(self) -> Value:
        return self.members[-1].fusion.result

    @property
    def reads(self) -> list[Value]:
        made = {member.fusion.result for member in self.members}
        return list(
            dict.fromkeys(
                x for member in self.members for x in member.fusion.reads if x not in made
            )
        )

    @property
    def work(self) -> int:
        return sum(work_of(member.op) for member in self.members)

    @property
    def reads_slices(self) -> bool:
        return all(member.family.reads_slices for member in self.members)

    def can_split(self, pieces: int) -> bool:
        """Whether little work is repeated, in the rows where so many pieces meet."""
        shared, repeated = 0, 0.0
        for maker, reader in reversed(list(pairwise(self.members))):
            made, window = maker.fusion.result.type, reader.window
            assert window
            shared = max((shared - 1) * window.stride + window.span, 0)
            repeated += shared * (pieces - 1) / typical(made.shape[1]) * work_of(maker.op)
        return repeated <= _MOST_REPEATED * self.work

    def pieces(self, threads: int) -> int:
        """Several for each thread, if that costs little: one on a slow or busy core takes fewer."""
        rows = typical(self.result.shape[1]) if self.members[-1].has_rows else 0
        most = min(self.work // _LEAST_WORK_IN_A_PIECE, rows // 3, _MOST_PIECES * threads)
        able = (n for n in range(threads, most + 1, threads) if self.can_split(n))
        return max(able, default=threads)

    def planned(
        self, isa: InstructionSet, threads: int, steps: Mapping[Value, int]
    ) -> list[KernelPlan]:
        """A plan for each member. `steps` has the pixel step of each tensor that it reads."""
        plans = []
        for member in self.members:
            op, x = member.op, member.op.operands[0]
            site = Site(
                isa=isa.suited_to(op) if isinstance(op, MultiplyAccumulate) else isa,
                fusion=member.fusion,
                threads=threads,
                by_rows=len(self.members) > 1,
                input_step=steps.get(x, (1, *x.shape)[-1]),
                reads_line_buffer=x not in steps,
                choices=member.choices,
            )
            with blaming_users(member.family, op):
                plans.append(plan := member.family.planned(op, site))
                if not isinstance(plan, KernelPlan):
                    raise TypeError(f"`planned` must return a KernelPlan, not {plan!r}")
        return plans

    def emit(
        self,
        plans: Sequence[KernelPlan],
        dispatch: Dispatch,
        tensors: Mapping[Value, Pixels],
        target: Pixels,
    ) -> None:
        buffers = {
            maker.fusion.result: _line_buffer(dispatch, maker.fusion.result, reader)
            for maker, reader in pairwise(self.members)
        }
        emitters = []
        for member, plan, memory in zip(
            self.members, plans, [*buffers.values(), target], strict=True
        ):
            post_ops = PostOps(member.fusion, dispatch, plan.isa, {**tensors, **buffers}, memory)
            with blaming_users(member.family, member.op):
                emitters.append(member.family(member.op, plan, dispatch, post_ops))
        if not buffers:
            with blaming_users(type(emitters[0]), emitters[0].op):
                return emitters[0].whole()
        start, stop = dispatch.share(self.result.shape[1])
        with loop(start, stop) as y:
            return _row(emitters, as_index(y), as_index(start))


def _line_buffer(dispatch: Dispatch, x: Value, reader: FusedLayer) -> Pixels:
    (_, _, width, channels), window = x.shape, reader.window
    assert window
    buffer = dispatch.scratch(window.span * width * channels, x.type.dtype)
    return Pixels(buffer=buffer, step=channels, width=width, lines=window.span)


def _row(emitters: Sequence[Family[Any, Any]], y: Expr, first: Expr) -> None:
    """Row `y` of the last layer, which began at `first`, after the rows that it newly needs."""
    *earlier, emitter = emitters
    post_ops, window = emitter.post_ops, emitter.window(emitter.op)
    if earlier and window and window.is_trivial:
        _row(earlier, y, first)
    elif earlier and window:

        def edge(row: Expr, reach: int) -> Expr:
            return (row * window.stride + (reach - window.before)).maximum(0).minimum(window.extent)

        start = where(y.equals(first), edge(first, 0), edge(y - 1, window.span))
        with loop(start, edge(y, window.span)) as needed:
            _row(earlier, as_index(needed), edge(first, 0))
    post_ops.target = post_ops.target.around(y)
    if isinstance(emitter, Elementwise):
        post_ops.tensors = {x: memory.around(y) for x, memory in post_ops.tensors.items()}
    with blaming_users(type(emitter), emitter.op):
        emitter.row(y)


def find_groups(
    network: Network,
    isa: InstructionSet,
    families: Sequence[AnyFamily],
    threads: int,
    scheduling: Scheduling,
    spared: Container[Op],
) -> list[FusedGroup]:
    """Every layer that has a kernel is in one of them, but for those that are `spared`."""
    # An elementwise layer gets a kernel of its own only if it can follow no other.
    rounds: list[list[AnyFamily]] = [[f for f in families if f is not Elementwise], [Elementwise]]
    found = fusions(network, isa, rounds, scheduling, spared)
    members = [FusedLayer(family=f, fusion=x, choices=scheduling[x.ops[0]]) for f, x in found]
    groups: dict[Value, FusedGroup] = {}
    for member in sorted(members, key=lambda each: network.position(each.fusion.ops[-1])):
        before = (groups[x] for x in member.fusion.reads if x in groups)
        able = [each for each in before if _can_join(each, member)]
        group = next((each for each in able if _pays(each, member, threads, isa.core.l2)), None)
        if able:
            is_fused = member.choices.pick("fuse", [bool(group), not group])
            group = (group or able[0]) if is_fused else None
        groups[member.fusion.result] = FusedGroup(
            [*(groups.pop(group.result).members if group else ()), member]
        )
    return list(groups.values())


def _can_join(group: FusedGroup, member: FusedLayer) -> bool:
    x, readers = group.result, member.fusion.ops if member.family is Elementwise else [member.op]
    is_private = not x.is_output and all(user in readers for user in x.users)
    if not is_private or not group.members[-1].has_rows or not member.window:
        return False
    if member.family is Elementwise and is_broadcast(x.shape, member.op.result.shape):
        return False
    longer = FusedGroup([*group.members, member])
    return len(longer.members) <= _MOST_MEMBERS and len(longer.reads) <= _MOST_TENSORS


def _pays(group: FusedGroup, member: FusedLayer, threads: int, l2: int) -> bool:
    x, longer = group.result, FusedGroup([*group.members, member])
    held = sum(op.weights.type.bytes for op in longer.ops if isinstance(op, MultiplyAccumulate))
    for maker, reader in pairwise(longer.members):
        made, window = maker.fusion.result.type, reader.window
        assert window
        held += typical(made.bytes // made.shape[1]) * window.span
    pays = threads > 1 or typical(x.type.bytes) >= _WORTH_A_LINE_BUFFER * l2
    return pays and held <= _MOST_HELD * l2 and longer.can_split(threads)
