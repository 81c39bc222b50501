"""Fourier transforms as matrix products, which have kernels. Cooley-Tukey splits long ones."""

import math
from typing import NamedTuple

import numpy as np

from layerfold.dialect import Rfft2d, Value, rule
from layerfold.support.dimensions import least
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array, Shape

# Up to here, one product costs less than two smaller ones and the transposes between them.
_LONGEST_DIRECT = 64


class _Complex(NamedTuple):
    real: Value
    imaginary: Value | None

    def moved(self, before: Shape, after: Shape) -> "_Complex":
        """Seen as `before`, with its last two axes swapped, and then as `after`."""
        network, order = self.real.network, (0, 2, 1)
        shape = self.real.type.size // math.prod(before), *before
        real, imaginary = (
            x
            and network.reshape(
                network.transpose(network.reshape(x, shape), order), (shape[0], *after)
            )
            for x in self
        )
        assert real
        return _Complex(real, imaginary)


@rule
def rfft2d_as_products(op: Rfft2d) -> Value:
    """Transform each row, keep its first half, and transform each column."""
    network, (*batch, height, width), (rows, columns) = op.network, op.input.shape, op.size
    count, kept, half = (
        math.prod(batch),
        (least(height, rows), least(width, columns)),
        columns // 2 + 1,
    )
    x = network.slice(network.reshape(op.input, (count, height, width)), (0, 0, 0), (count, *kept))
    x = network.pad(x, [(0, 0), (0, rows - kept[0]), (0, columns - kept[1])])
    z = _transformed(_Complex(x, None), half)
    if rows > 1:
        z = _transformed(z.moved((rows, half), (half, rows)), rows).moved(
            (half, rows), (rows, half)
        )
    return network.reshape(network.stack([x for x in z if x], -1), op.result.shape)


def _roots(rows: int, columns: int, order: int) -> Array:
    return np.exp(-2j * np.pi * (np.outer(range(rows), range(columns)) % order) / order)


def _transformed(z: _Complex, count: int) -> _Complex:
    """The first `count` frequencies of the last axis."""
    network, (*batch, length) = z.real.network, z.real.shape
    inner = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _LONGEST_DIRECT or inner == 1:
        return _times(z, _roots(count, length, length), matrix=True)
    outer = length // inner
    z = _transformed(z.moved((outer, inner), (inner, outer)), outer)
    z = _times(z, _roots(inner, outer, length), matrix=False)
    needed = ceil_div(count, outer)
    z = _transformed(z.moved((inner, outer), (outer, inner)), needed)
    real, imaginary = (
        network.reshape(network.slice(x, (0, 0), (math.prod(batch), count)), (*batch, count))
        for x in z.moved((outer, needed), (needed * outer,))
        if x
    )
    return _Complex(real, imaginary)


def _times(z: _Complex, factors: Array, matrix: bool) -> _Complex:
    def times(x: Value, part: Array) -> Value:
        return x.network.fully_connected(x, x.like(part)) if matrix else x * part

    real, imaginary = times(z.real, factors.real), times(z.real, factors.imag)
    if z.imaginary is None:
        return _Complex(real, imaginary)
    return _Complex(
        real + times(z.imaginary, -factors.imag), imaginary + times(z.imaginary, factors.real)
    )


RULES = (rfft2d_as_products,)
