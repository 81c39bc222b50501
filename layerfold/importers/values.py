"""Layers that converters often add, and leave out where they would do nothing."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from layerfold.dialect import Network, Span, TensorType, Value
from layerfold.errors import OpenSizeError
from layerfold.support.dimensions import is_open
from layerfold.support.signature import describe


def plain(x: Value) -> Value:
    return x.network.cast(x) if x.type.quantization else x


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.type.dtype == dtype else x.network.cast(x, dtype=dtype)


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else x.network.reshape(x, shape)


def by_channel(vector: Value, rank: int, axis: int = 1) -> Value:
    """So that it broadcasts along `axis` of a tensor of `rank`."""
    return reshaped(vector, (vector.type.size, *[1] * (rank - axis - 1)))


def taken(x: Value, spans: Sequence[range | Span]) -> Value:
    """The elements at these indices along each axis."""
    given = (Span(r.start, len(r), r.step) if isinstance(r, range) else r for r in spans)
    spans = [Span(r.start * r.length, r.length) if r.length in (0, 1) else r for r in given]
    if spans == list(map(whole, x.shape)):
        return x
    starts, sizes, steps = zip(*spans, strict=True)
    return x.network.slice(x, starts, sizes, steps if set(steps) != {1} else ())


def whole(size: int) -> Span:
    return Span(0, size)


def along(x: Value, axis: int, indices: range | Span) -> Value:
    return taken(x, [indices if each == axis else whole(n) for each, n in enumerate(x.shape)])


def parts(x: Value, count: int, axis: int = 0) -> list[Value]:
    size = x.shape[axis] // count
    return [along(x, axis, Span(i * size, size)) for i in range(count)]


def counting(network: Network, count: int, dtype: DTypeLike = "int64") -> Value:
    """The numbers from 0, up to a `count` that may be open."""
    if is_open(count):
        return cast(network.iota(count), dtype)
    return network.constant(np.arange(TensorType((count,)).size).astype(dtype))


def resolved(shape: Sequence[int], size: int) -> list[int]:
    """`shape`, with its one -1 made what gives `size` elements, if anything does."""
    rest = -math.prod(shape)
    fits = list(shape).count(-1) == 1 and (is_open(rest) or rest > 0)
    fits = fits and (is_open((size, rest)) or size % rest == 0)
    return [size // rest if fits and each == -1 else each for each in shape]


def squeezed(x: Value, axes: Sequence[int]) -> Value:
    """Without `axes` or, if there are none, without every axis of size 1."""
    dropped = x.type.distinct_axes(axes)
    if not axes and x.type.is_open:
        raise OpenSizeError(f"without axes, of the open shape {describe(x.shape, x.type.dtype)}")
    kept = [size for axis, size in enumerate(x.shape) if axis not in dropped]
    return reshaped(x, kept if axes else x.type.squeezed())
