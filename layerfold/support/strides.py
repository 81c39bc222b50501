"""Nests of loops over a tensor's elements, as sizes and strides."""

from collections.abc import Iterable
from typing import NamedTuple

from layerfold.support.dimensions import exact_quotient, magnitude


class Run(NamedTuple):
    size: int
    stride: int


def coalesced(runs: Iterable[Run]) -> tuple[Run, ...]:
    """The same nest, with as few loops as can be."""
    nest: list[Run] = []
    for run in runs:
        if nest and nest[-1].stride == run.size * run.stride:
            nest[-1] = Run(nest[-1].size * run.size, run.stride)
        elif run.size != 1:
            nest.append(run)
    return tuple(nest)


def peel(nest: list[Run], count: int) -> list[Run] | None:
    """Take from `nest` its innermost loops of `count` turns in all, if it can be cut there."""
    taken = list[Run]()
    while count != 1:
        if not nest:
            return None
        size, stride = nest.pop()
        share, whole = sorted((size, count), key=magnitude)
        if exact_quotient(whole, share) is None:
            return None
        nest += [Run(size // share, stride * share)] * (size != share)
        taken.insert(0, Run(share, stride))
        count //= share
    return taken
