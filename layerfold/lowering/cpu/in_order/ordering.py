"""List scheduling of one block."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence

from layerfold.lowering.cpu.in_order.instructions import Instruction
from layerfold.lowering.cpu.in_order.pipeline import Pipeline, Timing, can_pair

_Edges = list[dict[int, int]]
"""For each instruction, those that must follow it, and by how many cycles."""
# No instruction is looked for further down the list of those that could come next.
_WINDOW = 48


def _dependences(block: Sequence[Instruction], timings: list[Timing], hides_stack: bool) -> _Edges:
    edges: _Edges = [{} for _ in block]
    writers, readers = dict[str, int](), defaultdict[str, list[int]](list)

    def follow(first: int, second: int, cycles: int) -> None:
        edges[first][second] = max(edges[first].get(second, 0), cycles)

    for at, x in enumerate(block):
        # Memory is one more register, or two if nothing else can point into the stack.
        memory = ["stack" if hides_stack and {"sp", "x29"} & {*x.address} else "memory"]
        reads, writes = x.reads + memory * x.is_load, x.writes + memory * x.is_store
        for name in (each for each in reads if each in writers):
            timing = timings[first := writers[name]]
            cycles = timing.latency if name in block[first].results else 1
            if timing.sum_latency and timings[at].sum_latency and x.results == [name]:
                cycles = timing.sum_latency
            elif timings[at].unit == "insert" and name in x.results:
                cycles = 0  # It does not wait for the other half, so its readers do.
            follow(first, at, cycles + (name in x.address and not block[first].is_memory))
        for name in writes:
            for first in *readers.pop(name, ()), *[writers.get(name, at)]:
                if first != at:
                    follow(first, at, 0)
        for name in reads:
            readers[name].append(at)
            inserted = writers.get(name)
            if inserted is not None and timings[inserted].unit == "insert":
                for first in (
                    i for i in range(max(inserted - 2, 0), inserted) if name in block[i].results
                ):
                    follow(first, at, timings[first].latency)
        writers |= dict.fromkeys(writes, at)
    return edges


def _urgencies(edges: _Edges, timings: list[Timing]) -> list[list[float]]:
    """Two rankings: by the longest path to the end, and by when the given order needs each."""
    heights, needs = [0.0] * len(edges), [0.0] * len(edges)
    work = sum(each.halves for each in timings) / 2
    for at in reversed(range(len(edges))):
        work -= timings[at].halves / 2
        heights[at] = min((heights[x] - n - 0.5 for x, n in edges[at].items()), default=0)
        needs[at] = min(
            [
                work + 8 * (not timings[at].halves),
                *(needs[x] - n - 0.5 for x, n in edges[at].items()),
            ]
        )
    return [heights, needs]


def _listed(
    edges: _Edges, timings: list[Timing], urgency: list[float], pipeline: Pipeline
) -> tuple[int, list[int]]:
    waiting, ready = [0] * len(edges), [0] * len(edges)
    for follower in (each for followers in edges for each in followers):
        waiting[follower] += 1
    free = sorted((urgency[at], at) for at, count in enumerate(waiting) if not count)
    order, now, barred = list[int](), 0, set[int]()

    def issue(at: int) -> Timing:
        free.remove((urgency[at], at))
        order.append(at)
        for follower, cycles in edges[at].items():
            ready[follower], waiting[follower] = (
                max(ready[follower], now + cycles),
                waiting[follower] - 1,
            )
            if not waiting[follower]:
                insort(free, (urgency[follower], follower))
        if not pipeline.hides_fills and timings[at].sum_latency > 1:
            barred.add(now + timings[at].sum_latency)
        return timings[at]

    def able() -> list[int]:
        found = (at for _, at in free[:_WINDOW] if ready[at] <= now)
        return [at for at in found if not (timings[at].fills and now in barred)]

    while free:
        if not (candidates := able()):
            now += 1
            continue
        # Whatever can hide behind arithmetic does, since an idle vector unit is time lost.
        hidden = (at for at in candidates if timings[at].halves or timings[at].cycles > 1)
        first = issue(next(hidden, candidates[0]))
        if (
            second := next((at for at in able() if can_pair(first, timings[at])), None)
        ) is not None:
            issue(second)
        now += first.cycles
    return now, order


def ordered(
    block: Sequence[Instruction], pipeline: Pipeline, hides_stack: bool
) -> tuple[int, list[Instruction]]:
    """Its cycles, and its instructions in the best order found."""
    timings = list(map(pipeline.timing, block))
    edges = _dependences(block, timings, hides_stack)
    cycles, order = min(_listed(edges, timings, x, pipeline) for x in _urgencies(edges, timings))
    return cycles, [block[at] for at in order]
