"""What the readers of flatbuffers share, and the `flatbuffers` library does not offer."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from layerfold.errors import FileError
from layerfold.support.signature import Array

_MOST_NAMED = 4


@contextmanager
def reporting_damage() -> Iterator[None]:
    """The library verifies nothing, so damage shows as any of these errors."""
    try:
        yield
    except (struct.error, LookupError, MemoryError, OverflowError, TypeError, ValueError):
        raise FileError("the model is truncated or damaged") from None


def field_offsets(content: bytes, table: int) -> Array:
    """How far each field lies from the start of a table, or 0 for one that is left out."""
    vtable = table - struct.unpack_from("<i", content, table)[0]
    count = struct.unpack_from("<H", content, vtable)[0] // 2 - 2
    return np.frombuffer(content, "<u2", max(count, 0), vtable + 4)


def later_fields(content: bytes, table: int, known: int) -> dict[int, int]:
    """Where the first few fields that a table has beyond the `known` ones lie, by their index."""
    offsets = field_offsets(content, table)
    indices = (known + np.flatnonzero(offsets[known:])[:_MOST_NAMED]).tolist()
    return {index: table + int(offsets[index]) for index in indices}
