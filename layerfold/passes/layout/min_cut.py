"""Minimizing a sum of costs over variables that are on or off, as a minimum cut."""

from collections import deque
from collections.abc import Sequence

OFF, ON = 0, 1
"""Variables whose value is fixed: the source and the sink."""

_UNCUTTABLE = 1 << 128


class Energy:
    """An edge costs its capacity when its tail is off and its head is on."""

    def __init__(self) -> None:
        self._room: list[dict[int, int]] = [{}, {}]

    def variable(self) -> int:
        self._room.append({})
        return len(self._room) - 1

    def if_any_on(self, cost: int, while_off: int, variables: Sequence[int]) -> None:
        """Pay `cost` if `while_off` is off, and any of `variables` is on."""
        if cost and variables:
            some = variables[0] if len(variables) == 1 else self.variable()
            self._join(while_off, some, cost)
            for each in variables:
                self._join(some, each, _UNCUTTABLE)

    def if_any_off(self, cost: int, while_on: int, variables: Sequence[int]) -> None:
        """Pay `cost` if `while_on` is on, and any of `variables` is off."""
        if cost and variables:
            every = variables[0] if len(variables) == 1 else self.variable()
            self._join(every, while_on, cost)
            for each in variables:
                self._join(each, every, _UNCUTTABLE)

    def _join(self, tail: int, head: int, capacity: int) -> None:
        if tail != head and tail != ON and head != OFF and (tail, head) != (OFF, ON):
            self._room[tail][head] = self._room[tail].get(head, 0) + capacity
            self._room[head].setdefault(tail, 0)

    def minimize(self) -> set[int]:
        """The fewest variables to turn on for the least cost.

        This is push-relabel, which carries many small flows down a long chain together, where
        augmenting paths would walk it once for each.
        """
        room, count = self._room, len(self._room)
        excess = [0] * count
        for head, capacity in room[OFF].items():
            excess[head] += capacity
            room[head][OFF], room[OFF][head] = capacity, 0
        while True:
            heights = self._distances()
            # The furthest go first, so that their flow joins that of the nearer.
            active = deque(v for v in reversed(heights) if excess[v] and v != ON)
            if not active:
                return set(heights)
            self._discharge(active, heights, excess)

    def _distances(self) -> dict[int, int]:
        """To the sink, from each variable that can still send flow there; the nearest first."""
        distances, waiting = {ON: 0}, deque([ON])
        while waiting:
            head = waiting.popleft()
            for tail in self._room[head]:
                if tail not in distances and self._room[tail][head] > 0:
                    distances[tail] = distances[head] + 1
                    waiting.append(tail)
        return distances

    def _discharge(self, active: deque[int], heights: dict[int, int], excess: list[int]) -> None:
        """Push and relabel, until enough work is done to pay for measuring the heights anew."""
        room, work = self._room, 2 * sum(len(self._room[each]) for each in heights)
        while active and work > 0:
            tail = active.popleft()
            work -= len(room[tail])
            lowest = None
            for head, capacity in room[tail].items():
                if capacity <= 0 or head not in heights:
                    continue
                if heights[head] < heights[tail] and (flow := min(capacity, excess[tail])):
                    if not excess[head] and head != ON:
                        active.append(head)
                    room[tail][head] -= flow
                    room[head][tail] += flow
                    excess[tail] -= flow
                    excess[head] += flow
                if room[tail][head] > 0 and (lowest is None or heights[head] < lowest):
                    lowest = heights[head]
            if excess[tail] and lowest is None:
                del heights[tail]
            elif excess[tail] and lowest is not None:
                heights[tail] = lowest + 1
                active.append(tail)
