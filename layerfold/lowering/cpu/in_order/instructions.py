"""AArch64 instructions as LLVM prints them, and the registers that each reads and writes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

FLAGS = "flags"
_REGISTER = re.compile(r"(?<![\w.#:])(?:([xwvqdshb])(\d+)|w?sp)\b")
_BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}

# Nothing moves past an instruction that none of these lists.
_WRITES = re.compile(
    r"(add|sub|and|bic|neg)s?|or[rn]|eo[rn]|mvni?|mov[zni]?|[la]s[lr]|ror|[su]xt[bhw]|[su]bf(x|iz)"
    r"|[su]?m(ul|add|sub|neg)[lh]?|[su]div|cs(el|inc|inv|neg|etm?)|c(inc|inv|neg)|adrp|extr?"
    r"|f(add|sub|mul|div|neg|abs|abd|sqrt|m(ax|in)(nm)?[pv]?|addp|n?m(add|sub)|mov|csel|rint[a-z])"
    r"|fcvt([anmpz][su]|l2?|n)?|[su]cvtf|f?cm(eq|ge|gt|le|lt|hi|hs|tst)|(zip|uzp|trn)[12]|dup|tbl"
    r"|[su]q(add|sub|xtu?n|r?shru?n)|xtn|r?shrn|[su]r?sh[lr]|shl|[su]?shll2?|[su]mov|abs|add[pv]"
    r"|[su](max|min)[pv]?|[su](add|sub)[lw]2?|[su]mull2|[su]addlp|rev(16|32|64)"
)
_UPDATES = re.compile(
    r"f?ml[as]|[su]ml[as]l2?|[su]dot|[su]mmla|[su]adalp|[su]r?sra|bsl|bi[tf]|s[lr]i|tbx|movk|bfi"
    r"|bfxil|([su]qxtu?n|xtn|r?shrn|[su]qr?shru?n|fcvtn)2"
)
_COMPARES = re.compile(r"c?cm[pn]|tst|fc?cmpe?")
_READS_FLAGS = re.compile(r"f?cs.*|c(inc|inv|neg)|f?ccm.*|b\..*")
_MEMORY = re.compile(r"(ld|st)(u?r(s?[bh]|sw)?|p|[1-4]r?)|prfu?m")
BRANCHES = re.compile(r"b|b\..*|[ct]bn?z|ret")


def _named(text: str) -> list[str]:
    """`x3` stands for `w3` too, and `v3` for each of its parts."""
    found = _REGISTER.findall(text)
    return [("x" if kind in "xw" else "v") + number if kind else "sp" for kind, number in found]


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    operands: str

    def __str__(self) -> str:
        return f"\t{self.name}\t{self.operands}"

    @cached_property
    def registers(self) -> list[str]:
        return _named(self.operands)

    @cached_property
    def is_memory(self) -> bool:
        return bool(_MEMORY.fullmatch(self.name)) and ", [" in self.operands

    @property
    def is_load(self) -> bool:
        return self.is_memory and self.name[0] == "l"

    @property
    def is_store(self) -> bool:
        return self.is_memory and self.name[0] == "s"

    @cached_property
    def is_understood(self) -> bool:
        is_listed = any(each.fullmatch(self.name) for each in (_WRITES, _UPDATES, _COMPARES))
        return self.is_memory or (is_listed and bool(self.registers))

    @cached_property
    def data(self) -> str:
        """What a load or a store moves."""
        return self.operands.rpartition(", [")[0]

    @cached_property
    def address(self) -> list[str]:
        return _named(self.operands[len(self.data) :]) if self.is_memory else []

    @property
    def moves_pointer(self) -> bool:
        return self.is_memory and bool(re.search(r"\][!,]", self.operands[len(self.data) :]))

    @cached_property
    def bytes(self) -> int:
        """That a load or a store moves."""
        lanes = re.findall(r"\.(\d*)([bhsd])", self.data)
        lanes = lanes or re.findall(r"\b()([xwqdshb])(?:\d+|zr)", self.data)
        is_spread = self.name[2:3].isdigit() and self.name.endswith("r")
        return sum(_BYTES[kind] * (1 if is_spread else int(count or 1)) for count, kind in lanes)

    @cached_property
    def updates(self) -> bool:
        """Whether it keeps a part of what it writes, or adds to it."""
        first = self.operands.partition(",")[0]
        if self.is_memory:
            return self.is_load and "}[" in self.data
        is_masking = self.name in ("orr", "bic") and len(self.registers) == 1 and first[0] == "v"
        return bool(_UPDATES.fullmatch(self.name)) or "[" in first or is_masking

    @cached_property
    def results(self) -> list[str]:
        """The first of its `registers`, which it writes."""
        if self.is_memory:
            return _named(self.data) if self.is_load else []
        has_none = _COMPARES.fullmatch(self.name) or self.operands[1:3] == "zr"
        return self.registers[:1] if self.is_understood and not has_none else []

    @cached_property
    def writes(self) -> list[str]:
        sets = _COMPARES.fullmatch(self.name) or re.fullmatch(r"(add|sub|and|bic|neg)s", self.name)
        return [*self.results, *self.address[: self.moves_pointer], *[FLAGS] * bool(sets)]

    @cached_property
    def reads(self) -> list[str]:
        own = self.registers[0 if self.updates else len(self.results) :]
        is_tested = _READS_FLAGS.fullmatch(self.name) or not self.is_understood
        return [*own, *[FLAGS] * bool(is_tested)]

    @property
    def is_fixed(self) -> bool:
        """Whether its registers must stay, as those of a list must be neighbours."""
        return not self.is_understood or bool(re.search(r"\{[^}]*,|\.h\[", self.operands))

    def renamed(self, names: Mapping[int, str]) -> "Instruction":
        """With other numbers for some of its `registers`, by their places."""
        places = iter(range(len(self.registers)))

        def spelled(found: re.Match[str]) -> str:
            name = names.get(next(places))
            return found[1] + name[1:] if name else found[0]

        return parsed(self.name, _REGISTER.sub(spelled, self.operands)) if names else self


@lru_cache(1 << 14)
def parsed(name: str, operands: str) -> Instruction:
    return Instruction(name, operands)
