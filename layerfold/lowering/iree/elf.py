"""As much of a 64-bit ELF object as tells what a function calls."""

import numpy as np
from numpy.typing import NDArray

_SECTION = np.dtype(
    {
        "names": ["type", "flags", "offset", "size", "link", "info"],
        "formats": ["<u4", "<u8", "<u8", "<u8", "<u4", "<u4"],
        "offsets": [4, 8, 24, 32, 40, 44],
        "itemsize": 64,
    }
)
_SYMBOL = np.dtype([("name", "<u4"), ("kind", "<u2"), ("section", "<u2"), ("place", "<u8", 2)])
_RELOCATION = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_SHT_SYMTAB, _SHT_RELA, _SHF_EXECINSTR, _SHN_UNDEF, _STT_FUNC = 2, 4, 4, 0, 2


def calls_another(code: bytes, function: str) -> bool:
    """Whether `function`, which has a section to itself, refers to any other: `floorf`, say."""
    start, count = int.from_bytes(code[40:48], "little"), int.from_bytes(code[60:62], "little")
    sections = np.frombuffer(code, _SECTION, count, start)

    def entries(section: np.void, entry: np.dtype[np.void]) -> NDArray[np.void]:
        return np.frombuffer(code, entry, section["size"] // entry.itemsize, section["offset"])

    (table,) = sections[sections["type"] == _SHT_SYMTAB]
    symbols, names = entries(table, _SYMBOL), int(sections[table["link"]]["offset"])
    name, functions = function.encode() + b"\0", symbols[symbols["kind"] & 15 == _STT_FUNC]
    (own,) = (x["section"] for x in functions if code.startswith(name, names + int(x["name"])))
    return any(
        home == _SHN_UNDEF or (home != own and sections[home]["flags"] & _SHF_EXECINSTR)
        for each in sections[(sections["type"] == _SHT_RELA) & (sections["info"] == own)]
        for home in set(symbols["section"][entries(each, _RELOCATION)["symbol"]])
    )
