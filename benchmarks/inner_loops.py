"""Finding the inner loops of AArch64 assembly."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_PRODUCTS = re.compile(r"(fmla|sdot|smmla|smlal2?)\b")


class InnerLoop(NamedTuple):
    function: str
    instructions: list[str]

    @property
    def products(self) -> int:
        """Its multiply-add instructions."""
        return sum(bool(_PRODUCTS.match(each)) for each in self.instructions)

    @property
    def spills(self) -> int:
        """Its loads and stores of vector registers on the stack."""
        pattern = re.compile(r"(ld|st)\w*\s+(\{ )?[qdsv]\d.*\[(sp|x29)\b")
        return sum(bool(pattern.match(each)) for each in self.instructions)


def inner_loops(assembly: str) -> Iterator[InnerLoop]:
    """Each block that branches back to itself, and multiplies."""
    function, label, block = "", "", []
    for line in (line.partition("//")[0].strip() for line in assembly.splitlines()):
        if line.endswith(":"):
            if line.startswith(".LBB"):
                label, block = line[:-1], []
            elif not line.startswith("."):
                function = line[:-1]
        elif line and not line.startswith("."):
            block.append(line)
            if (
                label
                and line.endswith(label)
                and (loop := InnerLoop(function, block[:-1])).products
            ):
                yield loop
