"""Seeing a chain of layers that only move elements as strides over the tensor that it reads."""

import math
from collections.abc import Iterable

from layerfold.dialect.op import Op, Value
from layerfold.dialect.ops.movement import BroadcastTo, Permutation
from layerfold.support.signature import Shape
from layerfold.support.strides import Run, coalesced, peel

Axes = list[list[Run]]
"""Each axis as a nest of loops over another tensor's elements. An axis of size 1 has none."""


def _reshaped(axes: Axes, shape: Shape) -> Axes | None:
    left = list(coalesced(run for axis in axes for run in axis))
    found: Axes = []
    for size in reversed(shape):
        if (taken := peel(left, size)) is None:
            return None
        found.insert(0, taken)
    return None if left else found


def strides_through(root: Value, chain: Iterable[Op]) -> Axes | None:
    """Where in `root` a chain of transposes, broadcasts and reshapes finds its elements."""
    shape = root.shape
    axes: Axes | None = [
        [Run(n, math.prod(shape[i + 1 :]))] * (n != 1) for i, n in enumerate(shape)
    ]
    for op in chain:
        if axes is None:
            break
        if isinstance(op, Permutation):
            axes = [axes[axis] for axis in op.order]
        elif isinstance(op, BroadcastTo):
            padded = [list[Run]()] * (op.result.rank - len(axes)) + axes
            axes = [x or [Run(n, 0)] * (n != 1) for x, n in zip(padded, op.shape, strict=True)]
        else:
            axes = _reshaped(axes, op.result.shape)
    return axes
