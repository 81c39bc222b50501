"""Which target takes each layer, and in which part."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from layerfold.dialect import Constant, Marker, Network, Op, Pooling, Reshape, Value
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.errors import UnsupportedError, printable, quoted

# An island pays if it does more operations than this for each element that is copied to or from it.
_WORTH_A_COPY = 4
_LAYERS_NAMED = 3


class Candidate(NamedTuple):
    """A target, as far as placing needs to know it. `refusal` says why it declines a layer."""

    name: str
    is_gpu: bool
    refusal: Callable[[Op], str | None]


class PlacementError(UnsupportedError):
    """`reasons` has, by the name of each layer that no target takes, what each target said."""

    reasons: dict[str, dict[str, str]]


class Placing:
    """`homes` has each layer's candidate, and `reasons` why those that it passed over are not.

    A constant has no home: each part that reads it gets its own.
    """

    def __init__(self, network: Network, candidates: Sequence[Candidate]) -> None:
        self.network, self.candidates = network, candidates
        self.homes: dict[Op, Candidate] = {}
        self.reasons: dict[Op, dict[str, str]] = {}
        self._hints = network.hints
        layers = [op for op in network.ops if not isinstance(op, Constant)]
        for op in layers:
            self._place(op)
        self._refuse([op for op in layers if op not in self.homes])
        if len(set(self.homes.values())) > 1:
            for island in self._islands():
                self._absorb(island)
            self._mark_crossings()

    def _is_hinted(self, op: Op, candidate: Candidate) -> bool:
        return self._hints.get(op.name) in (candidate.name, "gpu" if candidate.is_gpu else "cpu")

    def _place(self, op: Op) -> None:
        reasons = self.reasons[op] = {}
        order = sorted(self.candidates, key=lambda each: not self._is_hinted(op, each))
        if op.name in self._hints and not self._is_hinted(op, order[0]):
            reasons[self._hints[op.name]] = "it is the layer's hint, but not among the targets"
        for candidate in order:
            if (reason := candidate.refusal(op)) is None:
                self.homes[op] = candidate
                for passed in self.candidates[: self.candidates.index(candidate)]:
                    reasons.setdefault(
                        passed.name, f"the layer's hint is {self._hints.get(op.name)}"
                    )
                return
            reasons[candidate.name] = reason

    def _refuse(self, homeless: Sequence[Op]) -> None:
        alike: dict[str, list[Op]] = defaultdict(list)
        for op in homeless:
            alike["".join(f"\n    {k}: {v}" for k, v in self.reasons[op].items())].append(op)
        if alike:
            lines = (f"\n  {_named(ops)}{reasons}" for reasons, ops in alike.items())
            text = "\n".join(map(printable, "".join(lines).split("\n")))
            error = PlacementError(
                f"no target takes these layers; add a CPU, such as host, to the targets:{text}",
                sorted({f"nn.{op.mnemonic}" for op in homeless}),
            )
            error.reasons = {op.name: self.reasons[op] for op in homeless}
            raise error

    def _neighbours(self, op: Op) -> list[Op]:
        near = [x.producer for x in op.operands] + [u for y in op.results for u in y.users]
        return [each for each in near if each and each in self.homes]

    def _islands(self) -> list[list[Op]]:
        """The connected layers of each GPU."""
        seen: set[Op] = set()
        islands = []
        for first, home in self.homes.items():
            if home.is_gpu and first not in seen:
                seen.add(first)
                islands.append(island := [first])
                for op in island:
                    joined = {n for n in self._neighbours(op) if self.homes[n] == home} - seen
                    seen |= joined
                    island += joined
        return islands

    def _absorb(self, island: list[Op]) -> None:
        """Give it to a neighbour, if it is too small to pay for its copies."""
        home, members = self.homes[island[0]], set(island)
        near = {self.homes[each] for op in island for each in self._neighbours(op)} - {home}
        crossing = {x for op in island for x in op.operands if x.producer not in members}
        for y in (y for op in island for y in op.results):
            crossing.update([y] if y.is_output or not members.issuperset(y.users) else [])
        copied = sum(x.type.size for x in crossing if not isinstance(x.producer, Constant))
        pays = sum(map(_work, island)) > _WORTH_A_COPY * copied
        if pays or any(self._is_hinted(op, home) for op in island):
            return
        for other in filter(near.__contains__, self.candidates):
            if not any(map(other.refusal, island)):
                for op in island:
                    self.homes[op] = other
                    self.reasons[op].pop(other.name, None)
                    self.reasons[op][home.name] = "too little work there to pay for the copies"
                return

    def _mark_crossings(self) -> None:
        """One marker for each value and each other target that reads it."""
        markers: dict[tuple[Value, Candidate], Value] = {}
        for op, home in list(self.homes.items()):
            for index, x in enumerate(op.operands):
                if not x.producer or (source := self.homes.get(x.producer, home)) == home:
                    continue
                if (x, home) not in markers:
                    shares = not source.is_gpu and not home.is_gpu
                    mark = self.network.mem_import if shares else self.network.mem_copy
                    with self.network.before(op):
                        markers[x, home] = y = mark(x, name=f"{x.producer.name} to {home.name}")
                    assert y.producer
                    self.homes[y.producer], self.reasons[y.producer] = home, {}
                self.network.set_operand(op, index, markers[x, home])

    def parts(self) -> list[tuple[Candidate, list[Op]]]:
        """Each target in turn takes all that it can run by then. For two, no order has fewer."""
        used = [each for each in self.candidates if each in set(self.homes.values())]
        if len(used) < 2:
            return [((used or self.candidates)[0], list(self.homes))]
        return min((self._schedule(used[i:] + used[:i]) for i in range(len(used))), key=len)

    def _schedule(self, turns: list[Candidate]) -> list[tuple[Candidate, list[Op]]]:
        waits: dict[Op, int] = {}
        followers: dict[Op, list[Op]] = defaultdict(list)
        ready: dict[Candidate, deque[Op]] = {each: deque() for each in turns}
        for op, home in self.homes.items():
            earlier = {x.producer for x in op.operands if x.producer and x.producer in self.homes}
            waits[op] = len(earlier)
            for each in earlier:
                followers[each].append(op)
            ready[home] += [] if earlier else [op]
        parts: list[tuple[Candidate, list[Op]]] = []
        while any(ready.values()):
            for home in turns:
                taken = []
                while ready[home]:
                    taken.append(op := ready[home].popleft())
                    for follower in followers[op]:
                        waits[follower] -= 1
                        if not waits[follower]:
                            ready[self.homes[follower]].append(follower)
                parts += [(home, sorted(taken, key=self.network.position))] if taken else []
        return parts


def _named(ops: Sequence[Op]) -> str:
    first = ", ".join(f"{quoted(op.name)} (nn.{op.mnemonic})" for op in ops[:_LAYERS_NAMED])
    return first + f" and {len(ops) - _LAYERS_NAMED} more" * (len(ops) > _LAYERS_NAMED)


def _work(op: Op) -> int:
    """Roughly, its multiply-adds or the elements that it handles."""
    size = op.results[0].type.size
    if products := multiply_adds(op):
        return products
    if isinstance(op, Pooling):
        return size * math.prod(op.size)
    if isinstance(op, Marker | Reshape):
        return 0
    return max(x.type.size for x in (op.results[0], *op.operands))
