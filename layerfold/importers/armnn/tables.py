"""Reading flatbuffer tables into dicts, by their descriptions in `schema`."""

from typing import Any

import flatbuffers
import numpy as np

from layerfold.importers.armnn.schema import Enum, Table, Union
from layerfold.importers.flatbuffer import later_fields
from layerfold.support.signature import Array


class Reader:
    """`unknown` gathers what the file has beyond the schema. Any of it might change a result."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.unknown: list[str] = []
        # Arm NN writes each table and vector for one use. Were they shared, a small file could
        # take for ever.
        self._allowance = 2 * len(content)

    def at(self, position: int) -> Any:
        self._spend(4)
        return flatbuffers.Table(self.content, position)

    def child(self, table: Any, number: int) -> Any:
        """The table in the field of this number, or None."""
        offset = table and table.Offset(4 + 2 * number)
        return self.at(table.Indirect(table.Pos + offset)) if offset else None

    def children(self, table: Any, number: int) -> list[Any]:
        if not (offset := table and table.Offset(4 + 2 * number)):
            return []
        start, count = table.Vector(offset), len(self._vector(table, number, np.dtype("<u4")))
        return [self.at(table.Indirect(start + 4 * index)) for index in range(count)]

    def fields(self, table: Any, described: Table, name: str) -> dict[str, Any]:
        """A table that is left out has every default. A union gives its member's fields."""
        found, number = dict[str, Any](), 0
        for key, kind in described.items():
            found[key] = self.field(table, number, kind, key)
            number += 1 + isinstance(kind, Union)
        if table is not None:
            later = later_fields(self.content, table.Pos, number)
            self.unknown += [f"an unknown field {index} in its {name}" for index in later]
        return found

    def field(self, table: Any, number: int, kind: Any, name: str = "") -> Any:
        if isinstance(kind, np.generic):
            if not (offset := table and table.Offset(4 + 2 * number)):
                return kind.item()
            return np.frombuffer(self.content, kind.dtype, 1, table.Pos + offset).item()
        if kind is str:
            return self._vector(table, number, np.dtype("u1")).tobytes().decode(errors="replace")
        if isinstance(kind, dict):
            return self.fields(self.child(table, number), kind, name)
        if isinstance(kind, Enum):
            if (index := self.field(table, number, np.uint8(kind.default))) < len(kind.members):
                return kind.members[index]
            self.unknown.append(f"an unknown {kind.name} ({index})")
            return kind.members[kind.default]
        if isinstance(kind, Union):
            # Arm NN 20.08 wrote the bytes of an int8 constant, but left out which member they are.
            member = list(kind.tables.values())[max(self.field(table, number, np.uint8(0)) - 1, 0)]
            child = self.child(table, number + 1)
            return child and self.fields(child, member, name)
        if isinstance(kind[0], dict):
            return [self.fields(each, kind[0], name) for each in self.children(table, number)]
        return self._vector(table, number, kind[0].dtype)

    def _vector(self, table: Any, number: int, dtype: np.dtype[Any]) -> Array:
        if not (offset := table and table.Offset(4 + 2 * number)):
            return np.empty(0, dtype)
        vector = np.frombuffer(self.content, dtype, table.VectorLen(offset), table.Vector(offset))
        self._spend(vector.nbytes)
        return vector

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError("its tables overlap")
