"""How a Cortex-A53 or A55 issues instructions, after Arm's guides and gemmlowp's notes.

Two issue in a cycle. Arithmetic on 128 bits fills the vector unit and must be the first of its
pair. A load moves 64 bits in a cycle, and one that needs more pairs with nothing.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from layerfold.lowering.cpu.in_order.instructions import Instruction
from layerfold.support.integers import ceil_div

_LATENCIES = {
    r"fdiv|fsqrt": 13,
    r"fmov|fcsel": 2,
    r"f.*|.cvtf|.*(mul|ml[as]|dot|mmla|adalp).*|[su]q(xt|r?sh).*|.(max|min)v": 4,
    r"[su]q.*|[su](add|sub)[lw].*|[su]?(rsh|sra).*|abs|add[pv]?|sub|.*hn2?": 3,
}
_WIDE = re.compile(r"\.(16b|8h|4s|2d)")


@dataclass(frozen=True, kw_only=True)
class Timing:
    latency: int
    cycles: int = 1
    halves: int = 0
    """Of the vector unit."""
    unit: str = ""
    """One that the two of a pair cannot share."""
    leads: bool = False
    sum_latency: int = 0
    """Until a multiply-add can add to its result, if that is sooner."""
    fills: bool = False
    """Whether it brings data into a vector register."""


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    hides_fills: bool
    """Whether a 64-bit load or insert takes no half of the vector unit, nor its write port."""
    fma_latency: int

    @lru_cache(1 << 14)  # noqa: B019  There are two, and they last.
    def timing(self, x: Instruction) -> Timing:
        is_vector = any(each[0] == "v" for each in x.registers)
        if x.is_memory:
            return self._of_memory(x, is_vector)
        if not is_vector:
            if re.search(r"mul|madd|msub|div", x.name):
                return Timing(latency=8 if "div" in x.name else 3, unit="multiply")
            return Timing(latency=1 + bool(re.search(r", ([la]s[lr]|[su]xt)", x.operands)))
        if re.fullmatch(r"v\d+\.\w\[\d+\], [xw]\w+", x.operands):
            return Timing(latency=2, halves=not self.hides_fills, unit="insert", fills=True)
        latency = next((n for key, n in _LATENCIES.items() if re.fullmatch(key, x.name)), 2)
        is_wide = bool(_WIDE.search(x.operands))
        if x.name in ("fmla", "fmls"):
            return Timing(
                latency=self.fma_latency, sum_latency=4, halves=1 + is_wide, leads=is_wide
            )
        return Timing(
            latency=latency,
            cycles=max(len(x.registers) - 2, 1) if x.name in ("tbl", "tbx") else 1,
            halves=1 + is_wide,
            leads=is_wide,
            sum_latency=bool(re.fullmatch(r"ml[as]|[su]m(l[as]|ul)l2?", x.name)),
        )

    def _of_memory(self, x: Instruction, is_vector: bool) -> Timing:
        if x.is_store:
            cycles, unit = ceil_div(x.bytes, 16), "store" if self.hides_fills else "load"
            halves = is_vector * (1 + (x.bytes > 8))
            return Timing(latency=1, cycles=cycles, halves=halves, unit=unit, leads=cycles > 1)
        cycles = max(ceil_div(x.bytes, 8), 1)
        is_plain = cycles == 1 and "{" not in x.data and len(x.results) < 2
        return Timing(
            latency=cycles + 1 + is_vector,
            cycles=cycles,
            halves=is_vector * ((not self.hides_fills) if is_plain else 2),
            unit="load",
            leads=cycles > 1,
            fills=is_vector,
        )


CORTEX_A53 = Pipeline(hides_fills=False, fma_latency=8)
CORTEX_A55 = Pipeline(hides_fills=True, fma_latency=4)


def can_pair(first: Timing, second: Timing) -> bool:
    is_clashing = second.unit and second.unit == first.unit
    return (
        first.cycles == 1
        and not second.leads
        and first.halves + second.halves <= 2
        and not is_clashing
    )
