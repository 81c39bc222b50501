"""Recognizing Arm NN's files, which have no identifier: its serializer never wrote the schema's."""

import struct
from contextlib import suppress

from layerfold.errors import FileError
from layerfold.importers.flatbuffer import field_offsets, reporting_damage

# The NNAPI driver's cache puts a hash of 64 or 32 bits before the network.
_STARTS = 0, 8, 4
# A flatbuffer is written from its end, so its root comes after little more than its own vtable.
_FARTHEST_ROOT = 64


def find_graph(content: bytes) -> int | None:
    """Where the root table lies. It starts with three vectors: layers, inputs and outputs."""
    for start in _STARTS:
        with suppress(FileError), reporting_damage():
            (root,) = struct.unpack_from("<I", content, start)
            if root % 4 == 0 and 0 < root <= _FARTHEST_ROOT:
                offsets = field_offsets(content, start + root)[:3].tolist()
                if len(set(offsets)) == 3 and all(x in range(4, 64, 4) for x in offsets):
                    return int(start + root)
    return None
