"""Preparing a block's registers: wide loads in halves, and values spread over all that are free."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import cycle

from layerfold.lowering.cpu.in_order.instructions import Instruction, parsed

RESERVED = "x13", "x14", "x15"
"""LLVM is kept from these, so that there are always some for the upper halves."""
_SCALARS = [f"x{number}" for number in (*range(18), *range(19, 29))]
_VECTORS = [f"v{number}" for number in range(32)]
_WIDE_LOAD = re.compile(
    r"q(?P<first>\d+)(?:, q(?P<second>\d+))?, \[(?P<base>\w+)"
    r"(?:, #(?P<offset>-?\d+)|, (?P<index>x\d+(?:, lsl #4)?))?\]"
    r"(?:(?P<before>!)|, #(?P<after>-?\d+))?"
)


def with_split_loads(block: Sequence[Instruction], live: Set[str]) -> list[Instruction]:
    """Each half of a vector is a load of its own, and the upper passes through a scalar register.

    `live` has the registers that are read after the block.
    """
    taken = {*live, *(name for each in block for name in each.registers)}
    if not (free := [name for name in _SCALARS if name not in taken]):
        return list(block)
    spares = cycle(free)
    return [part for each in block for part in _halves(each, spares) or [each]]


def _halves(x: Instruction, spares: Iterator[str]) -> list[Instruction]:
    if x.name not in ("ldr", "ldur", "ldp") or not (load := _WIDE_LOAD.fullmatch(x.operands)):
        return []
    base, first, parts = load["base"], int(load["offset"] or 0), []
    step = int(load["after"] or first * bool(load["before"]))
    if (step and base == "sp") or (load["index"] and base == "sp") or first > 32000:
        return []
    if first % 8 and first > 240:  # Only a short offset need not be aligned.
        return []
    if first < -256:
        return []
    if load["index"]:
        parts.append(parsed("add", f"{(base := next(spares))}, {load['base']}, {load['index']}"))
    for index, number in enumerate(filter(None, (load["first"], load["second"]))):
        upper, offset = base if load["index"] else next(spares), first + 16 * index
        parts += (
            parsed("ldr", f"d{number}, [{base}, #{offset}]"),
            parsed("ldr", f"{upper}, [{base}, #{offset + 8}]"),
            parsed("mov", f"v{number}.d[1], {upper}"),
        )
    return parts + [parsed("add" if step > 0 else "sub", f"{base}, {base}, #{abs(step)}")] * bool(
        step
    )


@dataclass
class _Value:
    """What a register holds from the instruction at `start` to that at `end`."""

    register: str
    start: int
    end: int
    is_fixed: bool = False
    mentions: list[tuple[int, int]] = field(default_factory=list)
    """Each instruction that names it, and the place there."""


def _values(block: Sequence[Instruction], live: Set[str]) -> list[_Value]:
    found, held = list[_Value](), dict[str, _Value]()

    def begin(name: str, at: int) -> _Value:
        found.append(value := _Value(name, at, at, is_fixed=at < 0))
        held[name] = value
        return value

    for at, x in enumerate(block):
        written = 0 if x.updates else len(x.results)
        for place in *range(written, len(x.registers)), *range(written):
            name = x.registers[place]
            value = begin(name, at) if place < written else held.get(name) or begin(name, -1)
            value.mentions.append((at, place))
            value.end, value.is_fixed = at, value.is_fixed or x.is_fixed
    for name in live:
        value = held.get(name) or begin(name, -1)
        value.end, value.is_fixed = len(block), True
    return found


def with_spread_values(block: Sequence[Instruction], live: Set[str]) -> list[Instruction]:
    """A vector that lives within the block takes the register that has been idle for longest.

    It can then be loaded or computed that much earlier.
    """
    values = [each for each in _values(block, live) if each.register[0] == "v"]
    homes = {name: [each for each in values if each.register == name] for name in _VECTORS}
    names: list[dict[int, str]] = [{} for _ in block]
    for value in (each for each in values if not each.is_fixed):
        own = homes[value.register]
        own[:] = (each for each in own if each is not value)
        idle = {
            name: max((x.end for x in others if x.end <= value.start), default=-2)
            for name, others in homes.items()
            if all(
                x.end <= value.start != x.start or value.end <= x.start > value.start
                for x in others
            )
        }
        value.register = min(idle, key=idle.__getitem__, default=value.register)
        homes[value.register].append(value)
        for at, place in value.mentions:
            names[at][place] = value.register
    return [x.renamed(each) for x, each in zip(block, names, strict=True)]
