"""Scheduling each block of a function, given the registers that are live after it."""

import re
import zlib
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from layerfold.lowering.cpu.in_order.instructions import BRANCHES, Instruction, parsed
from layerfold.lowering.cpu.in_order.ordering import ordered
from layerfold.lowering.cpu.in_order.pipeline import Pipeline
from layerfold.lowering.cpu.in_order.registers import with_split_loads, with_spread_values

# What a caller reads, by Arm's procedure call standard.
_KEPT = {"x0", "sp", *(f"x{n}" for n in range(18, 31)), *(f"v{n}" for n in range(8, 16))}
_FOR_DEBUGGERS = re.compile(r"\t\.(loc|file|cfi_\w+)\b.*|\.Ltmp\d+:|")


@dataclass
class _Block:
    """Labels and directives; instructions that may move; and one that may not, such as a branch."""

    head: list[str] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    end: Instruction | None = None


def _blocks(lines: Sequence[str]) -> Iterator[_Block]:
    block = _Block()
    for line in lines:
        found = re.fullmatch(r"\t([a-z][\w.]*)\t?(.*)", line)
        if not found and block.body:
            yield block
            block = _Block()
        if not found:
            block.head.append(line)
        elif (x := parsed(found[1], found[2])).is_understood:
            block.body.append(x)
        else:
            block.end = x
            yield block
            block = _Block()
    yield block


def _live_after(blocks: Sequence[_Block]) -> list[set[str]]:
    """The registers that are read after the body of each."""
    places = {line[:-1]: at for at, block in enumerate(blocks) for line in block.head}
    before, after = ([set[str]() for _ in range(len(blocks) + 1)] for _ in range(2))
    is_changing = True
    while is_changing:
        is_changing = False
        for at, block in reversed(list(enumerate(blocks))):
            end = block.end
            live = set() if end and end.name in ("b", "ret") else set(before[at + 1])
            if end and end.name == "ret":
                live |= _KEPT
            elif end and BRANCHES.fullmatch(end.name):
                live |= before[places[end.operands.rpartition(" ")[2]]]
            after[at] = set(live := live.union(end.reads if end else ()))
            for x in reversed(block.body):
                live.difference_update(x.writes)
                live.update(x.reads)
            is_changing |= live != before[at]
            before[at] = live
    return after[:-1]


def _best(
    body: list[Instruction], live: Set[str], pipeline: Pipeline, hides_stack: bool
) -> list[Instruction]:
    if not any(name[0] == "v" for x in body for name in x.registers):
        return body
    split = with_split_loads(body, live)
    variants = [with_spread_values(each, live) for each in (body, split)[: 1 + (split != body)]]
    return min((ordered(x, pipeline, hides_stack) for x in variants), key=lambda x: x[0])[1]


def recipe(pipeline: Pipeline) -> str:
    """All that a schedule depends on besides the kernel, for a cache's key."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return f"{pipeline} {zlib.crc32(b''.join(map(Path.read_bytes, sources)))}"


def scheduled(assembly: str, pipeline: Pipeline) -> str:
    """One function, with its constants. If it calls or jumps to a register, its order stays."""
    lines = [line.partition("//")[0].rstrip() for line in assembly.splitlines()]
    lines = [line for line in lines if not _FOR_DEBUGGERS.fullmatch(line)]
    blocks = list(_blocks(lines))
    if any(x.end and re.fullmatch(r"bl|bl?r", x.end.name) for x in blocks):
        return "\n".join(lines)
    pointers = (x for block in blocks for x in block.body if not x.is_memory and x.results)
    hides_stack = not any(
        {"sp", "x29"} & {*x.reads} and x.results[0] not in ("sp", "x29") for x in pointers
    )
    lines = []
    for block, live in zip(blocks, _live_after(blocks), strict=True):
        body = _best(block.body, live, pipeline, hides_stack)
        lines += *block.head, *map(str, filter(None, (*body, block.end)))
    return "\n".join(lines)
