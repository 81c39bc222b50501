"""Predicting a constant of the source from packed weights, and finding the weights that do it."""

import math
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations
from typing import Any

import numpy as np

from layerfold.lowering.emit.weights import PackedWeights
from layerfold.numerics.packing import Packing
from layerfold.support.memory import release
from layerfold.support.signature import Array, DType, Shape, is_float

# Rows are unpacked about this many elements at a time, and a guess is tried on fewer.
_ELEMENTS_AT_ONCE, _ELEMENTS_TRIED = 1 << 18, 1 << 11
# Layers keep about their order, so only so many of the same size are tried for each constant.
_MOST_TRIED, _MOST_AXES = 64, 5
# A prediction counts if most of its numbers are within so many units in the last place.
_CLOSE = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Match:
    """The constant, with its `axis` first, is the matrix of `packed`, times `scale`, plus `offset`.

    Those two broadcast against that matrix, which is in the model's `parameter` of that number.
    """

    parameter: int
    packed: PackedWeights
    axis: int
    scale: Array | None = None
    offset: Array | None = None

    def to_json(self) -> dict[str, Any]:
        """Places are stored as the steps between them, which compress to almost nothing."""
        packing = self.packed.packing
        arrays = {
            "rows": np.diff(packing.rows, prepend=0),
            "columns": np.diff(packing.columns, prepend=0),
            "factors": packing.factors,
            "scale": self.scale,
            "offset": self.offset,
        }
        return {
            "parameter": self.parameter,
            "start": self.packed.offset,
            "dtype": self.packed.dtype.name,
            "axis": self.axis,
            **{name: each.tolist() for name, each in arrays.items() if each is not None},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Match":
        def optional(name: str) -> Array | None:
            return np.array(stored[name]) if name in stored else None

        rows, columns = (np.cumsum(stored[name], axis=-1) for name in ("rows", "columns"))
        packing = Packing(rows=rows, columns=columns, factors=optional("factors"))
        packed = PackedWeights(
            offset=stored["start"], dtype=np.dtype(stored["dtype"]), packing=packing
        )
        return cls(
            parameter=stored["parameter"],
            packed=packed,
            axis=stored["axis"],
            scale=optional("scale"),
            offset=optional("offset"),
        )

    def unpacked(self, content: Array, rows: slice | Array) -> Array:
        packed, rest = self.packed, content[self.packed.offset :]
        elements = rest[: rest.size - rest.size % packed.dtype.itemsize].view(packed.dtype)
        return packed.packing.unpack(elements, rows)

    @np.errstate(all="ignore")
    def predicted(self, content: Array, rows: slice | Array, dtype: DType) -> Array:
        """The bits of those rows. Each step is exact or rounds as IEEE 754 says, on any machine."""
        matrix = self.unpacked(content, rows)
        if self.scale is not None:
            matrix = matrix.astype(np.float64) * (
                self.scale if self.scale.ndim == 1 else self.scale[rows]
            )
        if self.offset is not None:
            matrix = matrix + self.offset[rows]
        if is_float(dtype) and matrix.dtype != dtype:  # The bits of a new NaN vary by machine.
            matrix = np.nan_to_num(matrix, nan=0, posinf=np.inf, neginf=-np.inf)
        return _bits(matrix.astype(dtype))

    def pieces(self) -> Iterator[slice]:
        count, depth = self.packed.packing.shape
        step = max(_ELEMENTS_AT_ONCE // depth, 1)
        return (slice(first, first + step) for first in range(0, count, step))

    def residuals(self, content: Array, array: Array) -> bytes:
        """What the prediction misses, with small differences as small numbers, byte by byte."""
        compressor, parts, is_exact = zlib.compressobj(1, strategy=zlib.Z_RLE), [], True
        for rows in self.pieces():
            gaps = _bits(_rows(array, self.axis, rows)) - self.predicted(content, rows, array.dtype)
            is_exact &= not gaps.any()
            zigzag = gaps << 1 ^ gaps >> 8 * gaps.itemsize - 1
            parts.append(compressor.compress(zigzag.reshape(-1, 1).view(np.uint8).T.tobytes()))
        return b"" if is_exact else b"".join(parts) + compressor.flush()

    def recover(self, content: Array, shape: Shape, dtype: DType, residuals: bytes) -> Array:
        if math.prod(self.packed.packing.shape) != math.prod(shape):
            raise ValueError("a constant has another size than its weights")
        array, stream = np.empty(shape, dtype), zlib.decompressobj()
        moved, rest = np.moveaxis(array, self.axis, 0), residuals
        for rows in self.pieces():
            bits = self.predicted(content, rows, dtype)
            if residuals:
                planes = np.frombuffer(stream.decompress(rest, bits.nbytes), np.uint8)
                zigzag = planes.reshape(bits.itemsize, -1).T.copy().view(f"u{bits.itemsize}")
                bits = bits + _bits(zigzag >> 1 ^ -(zigzag & 1)).reshape(bits.shape)
                rest = stream.unconsumed_tail
            moved[rows] = bits.view(dtype).reshape(moved[rows].shape)
        release(content)
        return array


class Matcher:
    """`packed` has, for each of the model's parameters, the weights that it holds."""

    def __init__(
        self, parameters: Sequence[Array], packed: Sequence[Sequence[PackedWeights]]
    ) -> None:
        self._parameters = parameters
        self._by_size = defaultdict[int, deque[tuple[int, PackedWeights]]](deque)
        for index, held in enumerate(packed):
            for each in held:
                self._by_size[math.prod(each.packing.shape)].append((index, each))

    def find(self, array: Array) -> tuple[Match, bytes] | None:
        """A match and its residuals, if those take less than half of the constant's room."""
        candidates = self._by_size[array.size]
        for place, (index, packed) in enumerate(islice(candidates, _MOST_TRIED)):
            content = self._parameters[index]
            for match in _guesses(array, index, packed, content):
                residuals = match.residuals(content, array)
                release(content)
                if len(residuals) < array.nbytes // 2:
                    del candidates[place]
                    candidates.append((index, packed))
                    return match, residuals
        return None


def _guesses(array: Array, index: int, packed: PackedWeights, content: Array) -> Iterator[Match]:
    """The matches that hold on a few rows."""
    count, depth = packed.packing.shape
    if is_float(array.dtype) and not is_float(packed.dtype):
        return
    tried = np.unique(np.linspace(0, count - 1, max(_ELEMENTS_TRIED // depth, 4)).astype(int))
    for axis in (axis for axis, size in enumerate(array.shape) if size == count):
        match = Match(parameter=index, packed=packed, axis=axis)
        ours, theirs = _rows(array, axis, tried), match.unpacked(content, tried)
        sizes = [size for each, size in enumerate(array.shape) if each != axis and size > 1]
        for order in _orders(sizes, ours, theirs):
            for fit in _fits(array.dtype):
                if _is_close(ours, fit(ours, theirs[:, order])):
                    packing = packed.packing
                    factors = None if packing.factors is None else packing.factors[:, order]
                    ordered = replace(packing, columns=packing.columns[:, order], factors=factors)
                    yield _fitted(
                        replace(match, packed=replace(packed, packing=ordered)), fit, array, content
                    )
                    break


def _orders(sizes: list[int], ours: Array, theirs: Array) -> Iterator[Array]:
    """Where their columns may be for ours: after a transpose, or anywhere if they are alike."""
    numbers = np.arange(ours.shape[1])
    for perm in permutations(range(len(sizes))) if len(sizes) < _MOST_AXES else ():
        yield numbers.reshape([sizes[axis] for axis in perm]).transpose(np.argsort(perm)).ravel()
    if ours.dtype == theirs.dtype == np.float32:
        with np.errstate(all="ignore"):  # A scale on a column leaves its ratios as they were.
            keys = (ours, theirs), (ours / ours[0], theirs / theirs[0])
        for own, other in keys:
            order = np.empty_like(numbers)
            order[np.lexsort(own)] = np.lexsort(other)
            yield order


@dataclass(frozen=True)
class _Fit:
    """What the matrix needs: nothing, an `offset` for each row, or a scale `along` an axis."""

    offset: bool = False
    along: int | None = None

    @np.errstate(all="ignore")
    def __call__(self, ours: Array, theirs: Array) -> Array:
        if self.offset:
            return np.asarray(theirs + _offsets(ours, theirs))
        if self.along is None:
            return theirs
        return np.asarray(theirs * _ratio(*_moments(ours, theirs, self.along)))


def _fits(dtype: DType) -> tuple[_Fit, ...]:
    return (
        (_Fit(), _Fit(along=1), _Fit(along=0)) if is_float(dtype) else (_Fit(), _Fit(offset=True))
    )


@np.errstate(all="ignore")
def _fitted(match: Match, fit: _Fit, array: Array, content: Array) -> Match:
    """With the offsets or the least-squares scale that all the rows give."""
    pairs = ((_rows(array, match.axis, x), match.unpacked(content, x)) for x in match.pieces())
    if fit.offset:
        return replace(match, offset=np.concatenate([_offsets(*pair) for pair in pairs]))
    if fit.along is None:
        return match
    moments = [_moments(*pair, fit.along) for pair in pairs]
    if fit.along == 1:
        return replace(match, scale=np.concatenate([_ratio(*each) for each in moments]))
    return replace(match, scale=_ratio(*np.sum(moments, axis=0)).ravel())


def _offsets(ours: Array, theirs: Array) -> Array:
    return ours[:, :1].astype(np.int64) - theirs[:, :1].astype(np.int64)


def _moments(ours: Array, theirs: Array, axis: int) -> tuple[Array, Array]:
    wide = theirs.astype(np.float64)
    return (ours.astype(np.float64) * wide).sum(axis, keepdims=True), (wide * wide).sum(
        axis, keepdims=True
    )


def _ratio(joint: Array, own: Array) -> Array:
    return np.nan_to_num(joint / own, nan=0, posinf=0, neginf=0)


@np.errstate(all="ignore")
def _is_close(ours: Array, predicted: Array) -> bool:
    """Zeros are left out, since a pruned matrix has them in common with any other."""
    gaps = (_bits(ours) - _bits(predicted.astype(ours.dtype)))[(ours != 0) | (predicted != 0)]
    most = _CLOSE if ours.dtype == np.float32 else int(is_float(ours.dtype))
    return bool(2 * ((-most <= gaps) & (gaps <= most)).sum() >= gaps.size)


def _rows(array: Array, axis: int, rows: slice | Array) -> Array:
    taken = np.moveaxis(array, axis, 0)[rows]
    return np.ascontiguousarray(taken).reshape(len(taken), -1)


def _bits(array: Array) -> Array:
    return array.view(f"i{array.itemsize}")
