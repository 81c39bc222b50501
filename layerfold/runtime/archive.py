"""The zip archive of a `.lfm`. Its weights lie aligned in it, so that they can be mapped."""

import io
import struct
import zipfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np

from layerfold.errors import FileError
from layerfold.support.integers import round_up
from layerfold.support.limits import check_bytes
from layerfold.support.memory import ALIGNMENT, address, aligned, mapped, release
from layerfold.support.signature import Array

WEIGHTS = "weights.bin"

# Reading a member in pieces of this size keeps a second copy of it out of memory.
_PIECE = 1 << 18
# The fixed part of a member's header, which ends with the sizes of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")
# The kind of extra field that only pads, as Android's zipalign writes it; and its size.
_PADDING, _FIELD_HEADER = 0xD935, struct.Struct("<HH")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, struct.error),
    *(AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError),
)


class Contents:
    """Gathers what a plan names. Parameters that are the same memory are kept once."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._parameters: dict[tuple[int, int], tuple[int, Array]] = {}
        self._size = 0

    def file(self, stem: str, suffix: str, content: Array) -> str:
        name = f"{stem}{sum(each.startswith(stem) for each in self.files)}{suffix}"
        self.files[name] = content.tobytes()
        return name

    def weights(self, content: Array) -> tuple[int, int]:
        if (key := (address(content), content.size)) not in self._parameters:
            self._parameters[key] = self._size, content
            self._size += round_up(content.size, ALIGNMENT)
        offset, _ = self._parameters[key]
        return offset, content.size

    def write(self, file: BinaryIO, deflated: Container[str]) -> None:
        """A ZipInfo has a fixed date, so the same model gives the same file."""
        with zipfile.ZipFile(file, "w") as archive:
            if self._parameters:
                self._write_weights(archive, file.tell())
            for name, content in self.files.items():
                method = zipfile.ZIP_DEFLATED if name in deflated else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(name), content, method)

    def _write_weights(self, archive: zipfile.ZipFile, start: int) -> None:
        info, is_huge = zipfile.ZipInfo(WEIGHTS), self._size > zipfile.ZIP64_LIMIT // 2
        info.CRC = 0
        gap = -(start + len(info.FileHeader(is_huge)) + _FIELD_HEADER.size) % ALIGNMENT
        info.extra = _FIELD_HEADER.pack(_PADDING, gap) + bytes(gap)
        with archive.open(info, "w", force_zip64=is_huge) as member:
            for _, content in self._parameters.values():
                member.write(content.data)
                member.write(bytes(-content.size % ALIGNMENT))
                release(content)


@contextmanager
def opened(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()))
            yield archive
    except _DAMAGE as error:
        raise FileError(f"not a compiled model (.lfm), or a damaged one: {error}") from None


def read_aligned(archive: zipfile.ZipFile, name: str) -> Array:
    """zipfile checks the member's CRC as it reads the last piece."""
    content = aligned((archive.getinfo(name).file_size,), np.dtype(np.uint8))
    with archive.open(name) as member:
        for start in range(0, content.size, _PIECE):
            content[start : start + _PIECE] = np.frombuffer(member.read(_PIECE), np.uint8)
    return content


def map_weights(archive: zipfile.ZipFile, file: BinaryIO) -> Array:
    """They are checked first. An archive in memory, or one zipped anew, is read instead."""
    if WEIGHTS not in archive.namelist():
        return np.empty(0, np.uint8)
    info = archive.getinfo(WEIGHTS)
    file.seek(info.header_offset)
    fields = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    start = info.header_offset + _LOCAL_HEADER.size + sum(fields)
    if isinstance(file, io.BytesIO) or info.compress_type or start % ALIGNMENT:
        return read_aligned(archive, WEIGHTS)
    with archive.open(info) as member:
        size = sum(map(len, iter(partial(member.read, _PIECE), b"")))
    return mapped(file)[start : start + size]
