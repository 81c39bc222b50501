"""A shader's memory, which it reads and writes in words of 32 bits, four at a time where it can.

Narrower elements are packed and unpacked by arithmetic, so no device needs 8- or 16-bit storage.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects.arith import AtomicRMWKind

from layerfold.dialect.types import INT32, INT64
from layerfold.lowering.emit.builder import create, value
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import (
    Expr,
    Index,
    as_index,
    concatenate,
    constant,
    emit,
    vector_of,
)
from layerfold.lowering.gpu.addresses import Addresses
from layerfold.support.integers import ceil_div
from layerfold.support.signature import DType

WORD = 4
"""In bytes."""
UINT32 = np.dtype(np.uint32)
Viewer = Callable[[ir.Value, DType, int], ir.Value]
"""Gives a binding as a memref, each of whose items has so many elements of a type."""


@dataclass(frozen=True, kw_only=True)
class Words(Buffer):
    """`mlir` is the binding. Loads are converted to `given`, if there is one."""

    viewer: Viewer
    addresses: Addresses
    given: DType | None = None

    @property
    def _packed(self) -> int:
        """The elements in a word."""
        return max(WORD // self.dtype.itemsize, 1)

    @property
    def _unit(self) -> DType:
        return self.dtype if self._packed == 1 else UINT32

    @property
    def _is_aligned(self) -> bool:
        return self.addresses.congruence(self.offset).divisor % self._packed == 0

    def widened(self, dtype: DType) -> Buffer:
        return replace(self, given=dtype)

    def load(self, count: int) -> Expr:
        """Up to four elements."""
        (vector,) = self.vectors(count)
        return vector

    def vectors(self, count: int) -> list[Expr]:
        """So many elements, four to a vector."""
        sizes = [min(4, count - first) for first in range(0, count, 4)]
        if self._packed == 1:
            starts = (self + 4 * index for index in range(len(sizes)))
            return [_as_vector(x._loads(size)) for x, size in zip(starts, sizes, strict=True)]
        words, each = self.words(count), self.dtype.itemsize
        groups = (words[first : first + each] for first in range(0, len(words), each))
        vectors = (self._unpacked(x)[:size] for x, size in zip(groups, sizes, strict=True))
        return [x if self.given is None else x.to(self.given) for x in vectors]

    def words(self, count: int) -> list[Expr]:
        """So many narrow elements, packed from the lowest bit on. Spare bits hold anything."""
        packed = self._packed
        if self._is_aligned:
            return _scalars(self._loads(ceil_div(count, packed)))
        firsts = range(0, count, packed)
        return [(self + first)._straddling(min(packed, count - first)) for first in firsts]

    def __getitem__(self, index: Index) -> Expr:
        if self._packed == 1 or self.dtype.kind == "f":
            return (self + index).load(1).scalars()[0]
        return (self + index)._straddling(1).to(self.dtype)

    def __setitem__(self, index: Index, scalar: Expr) -> None:
        """Other invocations may be writing the rest of its word."""
        self._check_holds(scalar)
        word, shift = (self + index)._place()
        memory = self.viewer(self.mlir, self._unit, 1)
        if self._packed == 1:
            create("memref.store", [scalar.mlir, memory, word.mlir])
            return
        mask = constant((1 << 8 * self.dtype.itemsize) - 1, UINT32) << shift
        for kind, bits in (_AND, ~mask), (_OR, bits_of(scalar) << shift):
            value("memref.atomic_rmw", [bits.mlir, memory, word.mlir], bits.mlir.type, kind=kind)

    def store(self, vector: Expr) -> None:
        self._check_holds(vector)
        whole = len(vector) // self._packed * self._is_aligned
        if whole:
            units = vector if self._packed == 1 else _packed(vector[: whole * self._packed])
            for first, size, memory, place in self._runs(whole):
                piece = units[first : first + size]
                stored = piece.scalars()[0] if size == 1 else piece
                create("memref.store", [stored.mlir, memory, place.mlir])
        for lane in range(whole * self._packed, len(vector)):
            self[lane] = vector[[lane]].scalars()[0]

    def _runs(self, count: int) -> Iterator[tuple[int, int, ir.Value, Expr]]:
        """For each of the widest accesses to `count` words: its first, size, view and index."""
        multiple, start = (n // self._packed for n in self.addresses.congruence(self.offset))
        first, sizes = 0, (4, 2, 1) if self.dtype.itemsize <= WORD else (1,)
        while first < count:
            divisor = math.gcd(multiple, start + first)
            size = next(n for n in sizes if n <= count - first and divisor % n == 0)
            place = self.addresses.variable_part(self.offset, size * self._packed)
            memory = self.viewer(self.mlir, self._unit, size)
            yield first, size, memory, as_index(place + (start + first) // size)
            first += size

    def _loads(self, count: int) -> list[Expr]:
        return [
            emit(
                "memref.load", [Expr(memory, self._unit), place], self._unit, None if n == 1 else n
            )
            for _, n, memory, place in self._runs(count)
        ]

    def _place(self) -> tuple[Expr, Expr]:
        """The word that has the first element, and its bit there."""
        (multiple, start), bits = self.addresses.congruence(self.offset), 8 * self.dtype.itemsize
        if multiple % self._packed:
            offset = as_index(self.offset)
            return offset // self._packed, (offset % self._packed * bits).to(UINT32)
        word = self.addresses.variable_part(self.offset, self._packed) + start // self._packed
        return as_index(word), constant(start % self._packed * bits, UINT32)

    def _straddling(self, count: int) -> Expr:
        """A word's worth or less, from anywhere. It reads no word that has none of them."""
        memory = Expr(self.viewer(self.mlir, UINT32, 1), UINT32)
        (word, shift), (last, _) = self._place(), (self + (count - 1))._place()
        low = emit("memref.load", [memory, word], UINT32, None) >> shift
        if count == 1:
            return low
        return low | emit("memref.load", [memory, last], UINT32, None) << 1 << 31 - shift

    def _unpacked(self, words: Sequence[Expr]) -> Expr:
        if self.dtype.kind == "f":
            return concatenate([emit("spirv.Bitcast", [word], self.dtype, 2) for word in words])
        shifts = range(0, 32, 8 * self.dtype.itemsize)
        return vector_of([word >> n for word in words for n in shifts]).to(self.dtype)


_AND, _OR = int(AtomicRMWKind.andi), int(AtomicRMWKind.ori)


def bits_of(scalar: Expr) -> Expr:
    """Of a narrow element, in the low bits of a word."""
    if scalar.dtype.kind == "f":
        return emit("spirv.Bitcast", [vector_of([scalar, scalar.like(0)])], UINT32, None)
    return scalar.to(f"u{scalar.dtype.itemsize}").to(UINT32)


def _packed(vector: Expr) -> Expr:
    size = WORD // vector.dtype.itemsize
    groups = [vector[first : first + size] for first in range(0, len(vector), size)]
    if vector.dtype.kind == "f":
        return vector_of([emit("spirv.Bitcast", [pair], UINT32, None) for pair in groups])

    def word(group: Expr) -> Expr:
        fields = group.to(f"u{group.dtype.itemsize}").to(UINT32).scalars()
        return reduce(operator.or_, (x << index * 32 // size for index, x in enumerate(fields)))

    return vector_of(list(map(word, groups)))


def _scalars(pieces: Sequence[Expr]) -> list[Expr]:
    return [x for piece in pieces for x in (piece.scalars() if piece.lanes else [piece])]


def _as_vector(pieces: Sequence[Expr]) -> Expr:
    return pieces[0] if pieces[0].lanes and not pieces[1:] else vector_of(_scalars(pieces))


def as_words(x: Expr) -> list[Expr]:
    """Where IREE emulates 64-bit integers, it cannot pass one out of a loop or a branch."""
    return [x.to(INT32), (x >> 32).to(INT32)] if x.dtype == INT64 else [x]


def from_words(words: Sequence[Expr]) -> Expr:
    low, *high = words
    return high[0].to(INT64) << 32 | low.to("uint32").to(INT64) if high else low
