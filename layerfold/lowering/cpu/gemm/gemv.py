"""One row times a matrix that is read where it lies, as in a step of a decoder's attention."""

from dataclasses import dataclass

from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, concatenate, constant
from layerfold.lowering.emit.loops import chunks, summing
from layerfold.support.integers import ceil_div


@dataclass(frozen=True)
class RowProduct:
    """The row's elements are `step` apart, and the matrix has the strides `down` and `across`.

    Either the matrix's rows are contiguous, or its columns and the row are.
    """

    isa: InstructionSet
    depth: int
    step: int
    down: int
    across: int

    @property
    def most_columns(self) -> int:
        return 4 * self.isa.lanes if self.across == 1 else min(self.isa.lanes, 8)

    def __call__(self, row: Buffer, matrix: Buffer, columns: int) -> Expr:
        """The first `columns` of the product."""
        if self.across == 1:
            sums = [constant(0, FLOAT32, columns)]
            with summing(0, self.depth, sums) as k:
                x = (row + k * self.step).load(1).padded(columns)
                sums[0] = self.isa.fma(sums[0], x, (matrix + k * self.down).load(columns))
            return sums[0]
        lanes = self.isa.lanes
        sums = [constant(0, FLOAT32, lanes)] * columns
        for run in chunks(self.depth, lanes):
            with run.summing(sums, ceil_div(self.depth, lanes)) as k:
                x = (row + k).load(run.size).padded(lanes, 0)
                for column in range(columns):
                    loaded = (matrix + column * self.across + k).load(run.size).padded(lanes, 0)
                    sums[column] = self.isa.fma(sums[column], x, loaded)
        totals = concatenate(sums)
        while len(totals) > columns:
            totals = totals[::2] + totals[1::2]
        return totals
