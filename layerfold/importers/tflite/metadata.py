"""What a model's TFLITE_METADATA declares about its inputs.

It is a flatbuffer with a schema of its own, for which the `tflite` package has no readers.
"""

import struct
from dataclasses import dataclass
from typing import Any

import tflite
from flatbuffers import Table
from flatbuffers.number_types import Float32Flags, Uint8Flags, Uint32Flags

# The places of fields in their tables. A union takes two: its kind, and then its member.
_SUBGRAPHS = 3  # Of ModelMetadata.
_INPUTS = 2  # Of SubGraphMetadata.
_CONTENT, _PROCESS_UNITS = 3, 4  # Of TensorMetadata.
_KIND, _MEMBER = 0, 1  # Of Content and of ProcessUnit.
_RATE, _CHANNELS = 0, 1  # Of AudioProperties.
_MEAN, _DEVIATION = 0, 1  # Of NormalizationOptions.
# The kinds of those unions.
_AUDIO, _NORMALIZATION = 4, 1


def read_metadata(content: bytes, signature: str | None) -> list[dict[str, Any]]:
    """For each input in order, what it has of `mean`, `deviation`, `rate` and `channels`.

    The list is empty if nothing is declared. Damage is a ValueError.
    """
    try:
        model = tflite.Model.GetRootAs(content)
        if (stored := _stored(model, content)) is None:
            return []
        if stored[4:8] != b"M001":
            raise ValueError("it lacks the M001 identifier")
        index, tensors = _entry(model, signature)
        graphs = _Table.at(stored, 0).tables(_SUBGRAPHS)
        if not (inputs := graphs[index].tables(_INPUTS) if index < len(graphs) else []):
            return []
        described = dict(zip(_inputs(model, index), inputs, strict=True))
        return [_declared(described[tensor]) for tensor in tensors]
    except (struct.error, LookupError, OverflowError, TypeError) as error:
        raise ValueError(error) from None


def _stored(model: Any, content: bytes) -> bytes | None:
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == b"TFLITE_METADATA":
            buffer = model.Buffers(range(model.BuffersLength())[entry.Buffer()])
            if buffer.Offset() > 1:
                return content[buffer.Offset() : buffer.Offset() + buffer.Size()]
            return bytes(buffer.DataAsNumpy())
    return None


def _inputs(model: Any, index: int) -> list[int]:
    graph = model.Subgraphs(index)
    return list(map(graph.Inputs, range(graph.InputsLength())))


def _entry(model: Any, signature: str | None) -> tuple[int, list[int]]:
    """The index of the graph that is called, and its input tensors in the caller's order."""
    for each in map(model.SignatureDefs, range(model.SignatureDefsLength())):
        if (each.SignatureKey() or b"").decode(errors="replace") == signature:
            inputs = map(each.Inputs, range(each.InputsLength()))
            return each.SubgraphIndex(), [x.TensorIndex() for x in inputs]
    return 0, _inputs(model, 0)


def _declared(tensor: "_Table") -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (content := tensor.table(_CONTENT)) and (audio := content.member(_AUDIO)):
        found |= {"rate": audio.number(_RATE), "channels": audio.number(_CHANNELS)}
    for unit in tensor.tables(_PROCESS_UNITS):
        if options := unit.member(_NORMALIZATION):
            if "mean" in found:
                raise ValueError("an input is normalized twice")
            found |= {"mean": options.floats(_MEAN), "deviation": options.floats(_DEVIATION)}
    return found


@dataclass(frozen=True)
class _Table:
    """A flatbuffer's table, whose fields are read by their places."""

    raw: Any

    @classmethod
    def at(cls, content: bytes, pointer: int) -> "_Table":
        return cls(Table(content, Table(content, 0).Indirect(pointer)))

    def _offset(self, field: int) -> int:
        return int(self.raw.Offset(4 + 2 * field))

    def number(self, field: int, flags: Any = Uint32Flags) -> int:
        offset = self._offset(field)
        return int(self.raw.Get(flags, self.raw.Pos + offset)) if offset else 0

    def floats(self, field: int) -> tuple[float, ...]:
        offset = self._offset(field)
        return tuple(self.raw.GetVectorAsNumpy(Float32Flags, offset).tolist()) if offset else ()

    def table(self, field: int) -> "_Table | None":
        offset = self._offset(field)
        return self.at(self.raw.Bytes, self.raw.Pos + offset) if offset else None

    def tables(self, field: int) -> "list[_Table]":
        if not (offset := self._offset(field)):
            return []
        start, count = self.raw.Vector(offset), self.raw.VectorLen(offset)
        return [self.at(self.raw.Bytes, start + 4 * index) for index in range(count)]

    def member(self, kind: int) -> "_Table | None":
        """What the union that begins this table holds, if it is of this kind."""
        return self.table(_MEMBER) if self.number(_KIND, Uint8Flags) == kind else None
