"""Reshapes and transposes as strides over the source's elements, in one form however spelled."""

import math

from layerfold.dialect import Value
from layerfold.dialect.axes import Order, inverse
from layerfold.support.dimensions import magnitude
from layerfold.support.signature import Shape
from layerfold.support.strides import Run, coalesced, peel

View = tuple[Run, ...]
"""A nest of loops that visits the source's elements, with as few loops as can be."""


def view_of(shape: Shape, order: Order) -> View:
    """Of a transpose of a tensor of `shape`."""
    return coalesced(Run(shape[axis], math.prod(shape[axis + 1 :])) for axis in order)


def through(first: View, second: View) -> View | None:
    """`second` over what `first` gives, if their loops can be cut at each other's boundaries."""
    left, pieces = list(first), {}
    for run in sorted(second, key=lambda run: magnitude(run.stride)):
        if (taken := peel(left, run.size)) is None:
            return None
        pieces[run] = taken
    return None if left else coalesced(piece for run in second for piece in pieces[run])


def built(x: Value, view: View, shape: Shape) -> Value:
    """reshape(transpose(reshape(x))), for a view of `x`."""
    stored = tuple(sorted(range(len(view)), key=lambda axis: magnitude(view[axis].stride))[::-1])
    split = x.network.reshape(x, [view[axis].size for axis in stored] or [1])
    return x.network.reshape(x.network.transpose(split, inverse(stored) or [0]), shape)
