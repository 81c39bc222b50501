from collections.abc import Callable

import numpy as np

from layerfold.dialect import Gather, GatherNd, Indexing, ScatterNd
from layerfold.errors import BoundsError
from layerfold.numerics.quantization import filling, from_real, to_real
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "update": lambda old, new: new,
    "add": np.add,
    "sub": np.subtract,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
}


def _inside(op: Indexing, indices: Array) -> Array:
    if not (inside := op.inside(indices)).all() and op.bounds != "lenient":
        raise BoundsError(op.out_of_range)
    return inside.reshape(indices.shape if isinstance(op, Gather) else indices.shape[:-1])


@compute.register
def gather(op: Gather, x: Array, indices: Array) -> Array:
    axis, result = op.input.type.normalize(op.axis), op.result.type
    # What is allowed out of range reads a zero that is put after the last element.
    size, zero = x.shape[axis], filling(0, result)
    x = np.insert(x, size, zero, axis)
    indices = np.where(_inside(op, indices), indices % size, size)
    batches = np.ndindex(x.shape[: op.batch_dims])
    taken = [x[batch].take(indices[batch], axis - op.batch_dims) for batch in batches]
    return np.reshape(taken, result.shape)


@compute.register
def gather_nd(op: GatherNd, x: Array, indices: Array) -> Array:
    result = op.result.type
    taken = np.full(result.shape, filling(0, result))
    inside = _inside(op, indices)
    taken[inside] = x[tuple(indices[inside].T)]
    return taken


@compute.register
def scatter_nd(op: ScatterNd, indices: Array, updates: Array, x: Array | None = None) -> Array:
    type = op.result.type
    x = np.full(type.shape, filling(0, type), updates.dtype) if x is None else x
    x, updates = np.array(to_real(x, type)), to_real(updates, type)
    inside = _inside(op, indices)
    for place, update in zip(map(tuple, indices[inside]), updates[inside], strict=True):
        x[place] = _COMBINE[op.function](x[place], update)
    return from_real(x, type) if type.quantization else x
