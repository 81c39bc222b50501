"""Keeping weights out of the module, which then names them as parameters.

They go to a temporary file as they are packed, so neither this process nor IREE's holds them.
"""

import hashlib
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import numpy as np

from layerfold.errors import FileError
from layerfold.numerics.packing import Packing
from layerfold.support.integers import round_up
from layerfold.support.memory import ALIGNMENT, mapped
from layerfold.support.signature import Array, DType


@dataclass(frozen=True, kw_only=True)
class PackedWeights:
    """A layer's weights, as elements of `dtype` from byte `offset` of a parameter on."""

    offset: int
    dtype: DType
    packing: Packing


@dataclass
class Blob:
    """Arrays that travel together, each aligned. `size` is in bytes."""

    pieces: list[Array] = field(default_factory=list)
    packed: list[PackedWeights] = field(default_factory=list)
    size: int = 0

    def add(self, array: Array, packing: Packing | None = None) -> int:
        """Append an array, and give its offset."""
        gap = np.zeros(-self.size % ALIGNMENT, np.uint8)
        self.pieces += gap, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        offset, self.size = self.size + gap.size, self.size + gap.size + array.nbytes
        if packing:
            parts = (replace(packing, rows=packing.rows[cut]) for cut in packing.cuts)
            for each in packing, *parts:
                self.packed.append(PackedWeights(offset=offset, dtype=array.dtype, packing=each))
        return offset


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameter:
    """`size` bytes of a WeightFile, from `offset` on."""

    offset: int
    size: int
    packed: Sequence[PackedWeights]


class WeightFile:
    """The parameters of all the parts of a model. Equal bytes are written once."""

    def __init__(self) -> None:
        self._parameters: dict[bytes, Parameter] = {}
        with _naming_the_folder():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, blob: Blob) -> Parameter:
        digest = hashlib.sha256()
        for piece in blob.pieces:
            digest.update(piece.data)
        if (key := digest.digest()) not in self._parameters:
            offset = self._file.tell()
            with _naming_the_folder():
                for piece in *blob.pieces, np.zeros(-blob.size % ALIGNMENT, np.uint8):
                    piece.tofile(self._file)
            size = round_up(blob.size, 4)  # A GPU reads whole words.
            self._parameters[key] = Parameter(offset=offset, size=size, packed=blob.packed)
        return self._parameters[key]

    def mapped(self) -> dict[Parameter, Array]:
        """The bytes of each parameter. They outlive this object."""
        if not self._parameters:
            return {}
        whole = mapped(self._file)
        return {each: whole[each.offset :][: each.size] for each in self._parameters.values()}


_COLLECTING = ContextVar[tuple[WeightFile, dict[Parameter, int]] | None]("weights", default=None)


@contextmanager
def collecting(file: WeightFile | None) -> Iterator[dict[Parameter, int]]:
    """Meanwhile, what is emitted keeps its weights in `file`. This gives them, with their keys."""
    used: dict[Parameter, int] = {}
    token = _COLLECTING.set((file, used) if file else None)
    try:
        yield used
    finally:
        _COLLECTING.reset(token)


def parameter_key(blob: Blob) -> int | None:
    """Store `blob`, and give its key; or None, if the module is to hold its own weights."""
    if (collecting := _COLLECTING.get()) is None:
        return None
    file, used = collecting
    return used.setdefault(file.add(blob), len(used))


@contextmanager
def _naming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or "the disk is full"
        raise FileError(
            f"cannot keep the weights in a temporary file: {cause}; set TMPDIR"
        ) from None
