"""`x[...]` and `x @ y`, with numpy's meaning, as layers."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerfold.dialect.op import Value
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.ops.slicing import Span
from layerfold.dialect.ops.structural import constant_value
from layerfold.dialect.types import INT32, INT64, Quantization, require
from layerfold.errors import NetworkError, blaming
from layerfold.support.dimensions import Dim, greatest, is_at_least, is_open, least
from layerfold.support.limits import MOST_ELEMENTS
from layerfold.support.signature import Array

_KINDS = "an integer, a slice, None, ..., or an array or a value of integers"


def matrix_product(left: Value, right: Value) -> Value:
    """A vector is a row on the left and a column on the right, and the result lacks that axis."""
    require(left.rank and right.rank, f"@ cannot multiply {left.type} by {right.type}; use *")
    rows = _reshaped(left, (1, *left.shape)) if left.rank == 1 else left
    columns = _reshaped(right, (*right.shape, 1)) if right.rank == 1 else right
    *batch, m, n = (product := left.network.batch_mat_mul(rows, columns)).shape
    return _reshaped(product, (*batch, *[m] * (left.rank > 1), *[n] * (right.rank > 1)))


def subscripted(x: Value, index: object) -> Value:
    """A slice and a reshape for the plain entries of `index`, then one gather for its arrays."""
    with blaming(f"indexing {x.type}"):
        given = list(map(_checked, index if isinstance(index, tuple) else (index,)))
        entries = _for_each_axis(given, x)
        sizes = iter(x.shape)
        axes = [(entry, 1 if entry is None else next(sizes)) for entry in entries]
        spans = [_span(entry, size) for entry, size in axes if entry is not None]
        if x.type.axis is not None:
            return _of_channels(x, given)
        if spans != [Span(0, size) for size in x.shape]:
            begin, size, stride = zip(*spans, strict=True)
            x = x.network.slice(x, begin, size, stride if set(stride) != {1} else ())
        sizes = iter(x.shape)
        axes = [(entry, 1 if entry is None else next(sizes)) for entry in entries]
        kept = [(entry, size) for entry, size in axes if not isinstance(entry, int | Dim)]
        x = _reshaped(x, [size for _, size in kept])
        arrays = {axis: entry for axis, (entry, _) in enumerate(kept) if _is_array(entry)}
        if not arrays:
            return x
        # Their axes come first unless they stand together, for which an integer counts as one.
        places = [
            i for i, each in enumerate(given) if _is_array(each) or isinstance(each, int | Dim)
        ]
        return _gathered(x, arrays, min(arrays) if places[-1] - places[0] < len(places) else 0)


def _is_array(entry: object) -> bool:
    return isinstance(entry, Value | np.ndarray)


def _is_mask(entry: object) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == bool


def _checked(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, Dim):
        return entry
    if isinstance(entry, Value):
        advice = "; for a mask that is computed, use `select`" * (entry.type.dtype == bool)
        require(entry.type.is_integer, f"indices must be integers, not {entry.type}{advice}")
        return entry
    if isinstance(entry, slice):
        start, stop, step = map(_bound, (entry.start, entry.stop, entry.step))
        require(not is_open(step) and step != 0, f"a slice's step cannot be {step}")
        return slice(start, stop, step and max(-MOST_ELEMENTS, min(step, MOST_ELEMENTS)))
    if isinstance(entry, int) and not isinstance(entry, bool):
        return entry
    try:
        array = np.asarray(entry)
    except ValueError:
        raise NetworkError("the rows of an index differ in length") from None
    if not array.size and not isinstance(entry, np.ndarray):
        array = array.astype(INT64)
    fits = array.dtype.kind in ("iub" if array.ndim else "iu")
    found = f"an array of {array.dtype}" if array.ndim else type(entry).__name__
    require(fits, f"an index must be {_KINDS}, not {found}")
    return array if array.ndim else int(array)


def _bound(number: Any) -> int | None:
    try:
        return number if number is None or isinstance(number, Dim) else operator.index(number)
    except TypeError:
        kind = type(number).__name__
        raise NetworkError(f"a slice holds integers or open sizes, not a {kind}") from None


def _for_each_axis(given: list[Any], x: Value) -> list[Any]:
    """With `...` spelled out, and each mask as the indices at which it is true."""
    ellipses = sum(entry is ... for entry in given)
    require(ellipses <= 1, "an index can have only one ...")
    count = sum(e.ndim if _is_mask(e) else e is not None and e is not ... for e in given)
    require(count <= x.rank, f"it has {x.rank} axes, and the index is for {count}")
    entries: list[Any] = []
    for entry in given + [...] * (not ellipses):
        if _is_mask(entry):
            axis = sum(each is not None for each in entries)
            covered = x.shape[axis : axis + entry.ndim]
            require(entry.shape == covered, f"a mask of {entry.shape} does not fit axes {covered}")
            entries += entry.nonzero()
        else:
            entries += [slice(None)] * (x.rank - count) if entry is ... else [entry]
    return entries


def _span(entry: Any, size: int) -> Span:
    """What is sliced from an axis. An index that only a call can judge is left to the call."""
    if isinstance(entry, slice):
        span = Span.of(size, entry)
        return Span(span.start * span.length, span.length) if span.length in (0, 1) else span
    if isinstance(entry, Value):
        return Span(0, size)
    ends = [entry]
    if isinstance(entry, np.ndarray):
        ends = [int(entry.min()), int(entry.max())] if entry.size else []
    for end in ends:
        is_outside = is_at_least(end, size) or is_at_least(-end - 1, size)
        is_huge = not is_open(end) and abs(end) > MOST_ELEMENTS
        require(not is_outside and not is_huge, f"index {end} is outside an axis of {size}")
    if isinstance(entry, np.ndarray):
        return Span(0, size)
    return Span(entry + size * least(greatest(-entry, 0), 1), 1)


def _gathered(x: Value, arrays: dict[int, Value | Array], place: int) -> Value:
    """The axes that `arrays` index give way to the shape that they broadcast to, at `place`."""
    network, (axis, *_) = x.network, arrays
    indices = [
        each if isinstance(each, Value) else network.constant(each.astype(INT64))
        for each in arrays.values()
    ]
    dtypes = {each.type.dtype for each in indices}
    dtype = INT64 if INT64 in dtypes else INT32
    indices = [y if y.type.dtype == dtype else network.cast(y, dtype=dtype) for y in indices]
    shape = broadcast(*(each.shape for each in indices))
    if len(indices) == 1:
        y = network.gather(x, indices[0], axis)
    else:
        others = [each for each in range(x.rank) if each not in arrays]
        indices = [y if y.shape == shape else network.broadcast_to(y, shape) for y in indices]
        y = network.gather_nd(_transposed(x, [*arrays, *others]), network.stack(indices, -1))
        axis = 0
    picked = range(axis, axis + len(shape))
    others = [each for each in range(y.rank) if each not in picked]
    return _transposed(y, [*others[:place], *picked, *others[place:]])


def _of_channels(x: Value, entries: list[Any]) -> Value:
    """No layer moves a quantized axis, so a constant is indexed now, along with its scales."""
    codes, quantization = constant_value(x), x.type.quantization
    parts = (y for e in entries for y in ((e.start, e.stop) if isinstance(e, slice) else (e,)))
    if codes is None or not quantization or any(isinstance(y, Value | Dim) for y in parts):
        raise NetworkError("only a constant keeps scales along an axis; dequantize it first")
    channels = np.arange(len(quantization.scales)).reshape(x.type.scales.shape)
    try:
        channels = np.asarray(np.broadcast_to(channels, x.shape)[*entries])
    except IndexError as error:
        raise NetworkError(str(error)) from None
    varying = [axis for axis in range(channels.ndim) if np.diff(channels, axis=axis).any()]
    require(len(varying) <= 1, "the scales would vary along several axes; dequantize it first")
    line = tuple(slice(None) if axis in varying else 0 for axis in range(channels.ndim))
    chosen = channels[line] if channels.size else 0
    scales, points = (np.take(y, chosen) for y in (quantization.scales, quantization.zero_points))
    quantization = Quantization(scales, points, next(iter(varying), None))
    return x.network.constant(np.asarray(codes[*entries]), quantization=quantization)


def _reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else x.network.reshape(x, shape)


def _transposed(x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else x.network.transpose(x, order)
