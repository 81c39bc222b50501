"""Reshapes and transposes as strides over the source's elements, in one form however spelled."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from layerfold.dialect import Value
from layerfold.dialect.axes import Order, inverse
from layerfold.support.dimensions import exact_quotient, magnitude
from layerfold.support.signature import Shape


class Run(NamedTuple):
    size: int
    stride: int


View = tuple[Run, ...]
"""A nest of loops that visits the source's elements, with as few loops as can be."""


def _coalesced(runs: Iterable[Run]) -> View:
    view: list[Run] = []
    for run in runs:
        if view and view[-1].stride == run.size * run.stride:
            view[-1] = Run(view[-1].size * run.size, run.stride)
        elif run.size != 1:
            view.append(run)
    return tuple(view)


def view_of(shape: Shape, order: Order) -> View:
    """Of a transpose of a tensor of `shape`."""
    return _coalesced(Run(shape[axis], math.prod(shape[axis + 1 :])) for axis in order)


def through(first: View, second: View) -> View | None:
    """`second` over what `first` gives, if their loops can be cut at each other's boundaries."""
    left, pieces = list(first), {}
    for run in sorted(second, key=lambda run: magnitude(run.stride)):
        wanted, taken = run.size, list[Run]()
        while wanted != 1:
            if not left:
                return None
            size, stride = left.pop()
            share, whole = sorted((size, wanted), key=magnitude)
            if exact_quotient(whole, share) is None:
                return None
            left += [Run(size // share, stride * share)] * (size != share)
            taken.insert(0, Run(share, stride))
            wanted //= share
        pieces[run] = taken
    return None if left else _coalesced(piece for run in second for piece in pieces[run])


def built(x: Value, view: View, shape: Shape) -> Value:
    """reshape(transpose(reshape(x))), for a view of `x`."""
    stored = tuple(sorted(range(len(view)), key=lambda axis: magnitude(view[axis].stride))[::-1])
    split = x.network.reshape(x, [view[axis].size for axis in stored] or [1])
    return x.network.reshape(x.network.transpose(split, inverse(stored) or [0]), shape)
