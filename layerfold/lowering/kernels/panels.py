"""Matrices that are packed in panels of channels, with a few elements of each side by side."""

from dataclasses import dataclass

import numpy as np

from layerfold.dialect import BlockwiseFullyConnected, Op, constant_value
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.expressions import Index
from layerfold.lowering.emit.loops import block_start
from layerfold.lowering.kernels.factors import block_places, padded
from layerfold.numerics.packing import Packing
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array, DType


@dataclass(frozen=True, kw_only=True, eq=False)
class Panels:
    """`matrix[channel, column]` as `[panel, step, channel, depth]`, with `nr` channels to a panel.

    The last panel overlaps the one before.
    """

    matrix: Array
    dtype: DType
    nr: int
    depth: int = 1

    @property
    def size(self) -> int:
        """Of a panel."""
        return int(self.nr * self.matrix.shape[1])

    def packed(self) -> tuple[Array, Packing]:
        (channels, columns), nr, depth = self.matrix.shape, self.nr, self.depth
        packed = np.empty((ceil_div(channels, nr), columns // depth, nr, depth), self.dtype)
        for index, panel in enumerate(packed):
            rows = self.matrix[block_start(index, channels, nr) :][:nr]
            panel[...] = padded(rows, nr).reshape(nr, -1, depth).swapaxes(0, 1)
        (panels, lanes), places = block_places(channels, nr), np.arange(columns)[None]
        steps = places // depth * (nr * depth) + places % depth
        return packed, Packing(rows=panels * self.size + lanes * depth, columns=steps)

    def place(self, channel: Index, column: Index) -> tuple[Index, ...]:
        """The indices of an element in what is `packed`."""
        panel = channel // self.nr
        lane = channel - block_start(panel, len(self.matrix), self.nr)
        return panel, column // self.depth, lane, column % self.depth


def has_known_blocks(op: Op) -> bool:
    """Whether it is a product whose codes, scales, zero points and bias can all be packed."""
    if not isinstance(op, BlockwiseFullyConnected) or op.input.type.dtype != FLOAT32:
        return False
    return all(constant_value(x) is not None for x in op.operands[1:])
