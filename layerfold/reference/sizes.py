"""The layers on sizes, and shape arithmetic on arrays whose elements are open sizes."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from layerfold.dialect import (
    Arithmetic,
    BroadcastTo,
    Cast,
    Comparison,
    Concat,
    DefineSize,
    ElementwiseUnary,
    Gather,
    Iota,
    Op,
    Permutation,
    Reduction,
    Reshape,
    ReverseV2,
    SameShape,
    Select,
    Selection,
    Sizes,
    Stack,
    Tile,
    TruePlaces,
    Value,
)
from layerfold.dialect.types import BOOL
from layerfold.errors import OpenSizeError
from layerfold.reference.interpreter import compute
from layerfold.support.dimensions import Dim, greatest, is_open, least
from layerfold.support.signature import Array

# A list of sizes is never longer than this.
_MOST_SIZES = 256
_Moving = BroadcastTo | Concat | Permutation | Reshape | ReverseV2 | Selection | Stack | Tile


@compute.register
def sizes(op: Sizes) -> Array:
    return np.reshape(op.values, op.shape)


@compute.register
def iota(op: Iota) -> Array:
    return np.arange(op.count)


@compute.register
def same(op: DefineSize | SameShape, x: Array) -> Array:
    return x


@compute.register
def true_places(op: TruePlaces, x: Array) -> tuple[Array, Array]:
    places = np.flatnonzero(x)
    return np.pad(places, (0, x.size - places.size)), np.array(places.size)


def may_hold_sizes(x: Value) -> bool:
    type = x.type
    is_whole = type.dtype == BOOL or (type.is_integer and type.dtype.itemsize >= 4)
    return is_whole and not type.is_open and type.size <= _MOST_SIZES


def _truncated(dividend: int, divisor: int) -> int:
    signs = [-1 if each < 0 else 1 for each in (dividend, divisor)]
    return dividend * signs[0] // (divisor * signs[1]) * signs[0] * signs[1]


def _equals(first: int, second: int) -> bool:
    return first == second or (first >= second and first <= second)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "add": operator.add,
    "div": _truncated,
    "equal": _equals,
    "floor_div": lambda a, b: a // b if is_open((a, b)) and a >= 0 <= b else int(a) // int(b),
    "floor_mod": lambda a, b: a % b if is_open((a, b)) and a >= 0 <= b else int(a) % int(b),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "max": greatest,
    "maximum": greatest,
    "min": least,
    "minimum": least,
    "mul": operator.mul,
    "neg": operator.neg,
    "not_equal": lambda a, b: not _equals(a, b),
    "prod": operator.mul,
    "sub": operator.sub,
    "sum": operator.add,
}


def on_sizes(op: Op, operands: Sequence[Array]) -> Array | None:
    """The one result of `op`, if that can be told, for arrays of Python's integers and Dims.

    A layer that only moves elements takes any objects.
    """
    if isinstance(op, Sizes):
        return _objects(op.values).reshape(op.shape)
    if op.is_open or not all(map(may_hold_sizes, (*op.operands, *op.results))):
        return None
    if isinstance(op, _Moving):
        return _objects(compute(op, *operands))
    try:
        found = _computed(op, operands)
    except (ArithmeticError, LookupError, OpenSizeError, TypeError):
        return None
    if found is None:
        return None
    found, (low, high) = _objects(found).reshape(op.result.shape), op.result.type.limits
    fits = all(low <= each <= high for each in found.flat if isinstance(each, int))
    return found if fits else None


def _computed(op: Op, operands: Sequence[Array]) -> Any:
    if isinstance(op, Gather) and not op.batch_dims:
        indices = operands[1].astype(np.int64)
        return operands[0].take(indices, op.axis) if op.inside(indices).all() else None
    if not all(isinstance(each, int | Dim) for x in operands for each in x.flat):
        return None
    match op:
        case Cast() if op.result.type.dtype == BOOL:
            return np.frompyfunc(_OPERATIONS["not_equal"], 2, 1)(operands[0], 0)
        case Cast():
            return operands[0] + 0
        case Select():
            return np.where(operands[0].astype(bool), *operands[1:])
        case Arithmetic():
            return np.frompyfunc(_OPERATIONS[op.kind], 2, 1)(*operands)
        case Comparison() | ElementwiseUnary():
            return np.frompyfunc(_OPERATIONS[op.operation], len(operands), 1)(*operands)
        case Reduction() if op.result.type.size == 1:
            return reduce(_OPERATIONS[op.kind], operands[0].flat)
    return None


def _objects(items: Any) -> Array:
    return np.array(items, object)


def as_layer(like: Value, sizes: Array) -> Value:
    """A constant or a `sizes` layer, with the type of `like`."""
    network, type, values = like.network, like.type, sizes.ravel().tolist()
    if not is_open(values):
        return network.constant(sizes.astype(type.dtype))
    made = network.sizes(values, type.shape)
    return made if made.type == type else network.cast(made, dtype=type.dtype)
