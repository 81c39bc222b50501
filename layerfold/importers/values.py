"""Layers that converters often add, and leave out where they would do nothing."""

import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from layerfold.dialect import Value


def plain(x: Value) -> Value:
    return x.network.cast(x) if x.type.quantization else x


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.type.dtype == dtype else x.network.cast(x, dtype=dtype)


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else x.network.reshape(x, shape)


def by_channel(vector: Value, rank: int, axis: int = 1) -> Value:
    """So that it broadcasts along `axis` of a tensor of `rank`."""
    return reshaped(vector, (vector.type.size, *[1] * (rank - axis - 1)))


def taken(x: Value, ranges: Sequence[range]) -> Value:
    """The elements at these indices along each axis."""
    ranges = [r if len(r) > 1 else range(r[0], r[0] + 1) if r else range(0) for r in ranges]
    if all(each == range(size) for each, size in zip(ranges, x.shape, strict=True)):
        return x
    starts = [each.start for each in ranges]
    if all(each.step == 1 for each in ranges):
        return x.network.slice(x, starts, list(map(len, ranges)))
    open_ends = sum((each.stop < 0) << axis for axis, each in enumerate(ranges))
    stops, steps = [each.stop for each in ranges], [each.step for each in ranges]
    return x.network.strided_slice(x, starts, stops, steps, end_mask=open_ends)


def along(x: Value, axis: int, indices: range) -> Value:
    return taken(x, [indices if each == axis else range(n) for each, n in enumerate(x.shape)])


def parts(x: Value, count: int, axis: int = 0) -> list[Value]:
    size = x.shape[axis] // count
    return [along(x, axis, range(i * size, (i + 1) * size)) for i in range(count)]


def resolved(shape: Sequence[int], size: int) -> list[int]:
    """`shape`, with its one -1 made what gives `size` elements, if anything does."""
    rest = -math.prod(shape)
    fits = list(shape).count(-1) == 1 and rest > 0 and size % rest == 0
    return [size // rest if fits and each == -1 else each for each in shape]


def squeezed(x: Value, axes: Sequence[int]) -> Value:
    """Without `axes` or, if there are none, without every axis of size 1."""
    dropped = x.type.distinct_axes(axes)
    kept = [size for axis, size in enumerate(x.shape) if axis not in dropped]
    return reshaped(x, kept if axes else x.type.squeezed())
