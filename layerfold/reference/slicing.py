import numpy as np

from layerfold.dialect import Slice, Splitter, StridedSlice
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array, Shape


def _box(x: Array, begin: Shape, size: Shape) -> Array:
    return np.asarray(x[tuple(map(slice, begin, np.add(begin, size)))])


@compute.register
def slice_(op: Slice, x: Array) -> Array:
    return x[np.ix_(*(first + np.arange(count) * step for first, count, step in op.spans))]


@compute.register
def strided_slice(op: StridedSlice, x: Array) -> Array:
    return x[*op.index, ...]


@compute.register
def splitter(op: Splitter, x: Array) -> tuple[Array, ...]:
    return tuple(_box(x, *box) for box in zip(op.origins, op.sizes, strict=True))
