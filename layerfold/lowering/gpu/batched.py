"""The kernel for products of two tensors that are both computed. Both are read where they lie."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layerfold.dialect import BatchMatMul, Op, Value, constant_value
from layerfold.dialect.axes import composed, inverse
from layerfold.dialect.types import FLOAT32, TensorType
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, vector_of
from layerfold.lowering.emit.loops import SHORT_SUM, loop
from layerfold.lowering.emit.quantization import centered
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.gpu.family import ENOUGH_INVOCATIONS, Family, team_for, tile_indices
from layerfold.lowering.gpu.isa import ShaderIsa, fma
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.gpu.shader import FAN_IN, MOST_TURNS, only_first, require_at_most, striding
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.matrices import (
    is_batched_product,
    matrix_start,
    operand_strides,
    result_strides,
)
from layerfold.lowering.scheduling import Choices
from layerfold.support.dimensions import is_at_least, is_open, typical
from layerfold.support.integers import ceil_div

# With three levels of partial sums for an open depth, a tile has half the rows.
_MR, _NR, _UNIT = 4, 4, 4


@dataclass(frozen=True, kw_only=True)
class BatchedPlan:
    """`mr` rows by four columns, whose depth a `team` shares."""

    mr: int
    team: int


class BatchedGemm(Family[BatchMatMul, BatchedPlan]):
    name, reads_slices = "batched gemm", False

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        if not isinstance(op, BatchMatMul) or not is_batched_product(op):
            return False
        return typical(op.depth) <= MOST_TURNS * _UNIT and constant_value(op.left) is None

    @classmethod
    def planned(cls, op: BatchMatMul, isa: ShaderIsa, choices: Choices) -> BatchedPlan:
        *batch, rows, columns = map(typical, composed(op.result.shape, inverse(op.perms[2])))
        strips = math.prod(batch) * ceil_div(columns, _NR)
        most = _MR if is_at_least(SHORT_SUM * FAN_IN, op.depth) else _MR // 2
        sizes = (
            n for n in (most, 2) if n <= rows and strips * ceil_div(rows, n) >= ENOUGH_INVOCATIONS
        )
        mr = choices.pick("rows", [next(sizes, 1), *(n for n in (most, 2, 1) if n <= rows)])
        is_full = strips * ceil_div(rows, mr) >= ENOUGH_INVOCATIONS
        return BatchedPlan(mr=mr, team=1 if is_full else team_for(strips * rows, op.depth, 32))

    def prepare(self, tensor: Callable[[Value], Tensor]) -> None:
        depth, most = self.op.depth, MOST_TURNS * _UNIT
        require_at_most(depth, most, f"sums {depth} products, and its limit on a GPU is {most:,}")

    def emit(self) -> None:
        op, mr, team = self.op, self.plan.mr, self.plan.team
        *batch, height, width = composed(op.result.shape, inverse(op.perms[2]))
        counts = math.prod(batch), ceil_div(height, mr), ceil_div(width, _NR)
        # Where it is not known that a whole vector fits, each column has a place of its own.
        is_whole = width % _NR == 0 or (not is_open(width) and width > _NR)
        epilogue = Epilogue(op, self.post_ops, _NR) if op.result.type.quantization else None
        with self.shader.teams(math.prod(counts), team) as (task, member):
            matrix, down, across = unravelled(task, counts)
            rows, columns = tile_indices(down, height, mr), tile_indices(across, width, _NR)
            if is_whole and is_open(width):
                columns = [across * _NR + index for index in range(_NR)]
            left, right = (
                _Side(
                    self.post_ops.tensors[x].buffer + matrix_start(matrix, batch, strides), x.type
                )
                for x, strides in zip(op.operands, operand_strides(op), strict=True)
            )
            sums = self._sums(left, right, rows, columns, is_whole, member)
            strides = result_strides(op)
            first = as_index(matrix_start(matrix, batch, strides)) // width
            with only_first(member):
                for row, vector in zip(rows, sums, strict=True):
                    pixel = first + row * (strides[-2] // width)
                    if epilogue:
                        epilogue.store(columns[0], [Accumulators(pixel, [vector])])
                    elif is_whole:
                        self.post_ops.store(vector, pixel, columns[0])
                    else:
                        for lane, column in enumerate(columns):
                            self.post_ops.store(vector[[lane]], pixel, column)

    def _sums(
        self,
        left: "_Side",
        right: "_Side",
        rows: Sequence[Index],
        columns: Sequence[Index],
        is_whole: bool,
        member: Index,
    ) -> list[Expr]:
        (*_, row_step, left_step), (*_, right_step, column_step) = operand_strides(self.op)
        sums, depth, team = [constant(0, FLOAT32, _NR)] * len(rows), self.op.depth, self.plan.team

        def steps(first: Index, count: int) -> None:
            inputs = [
                left.run(row * row_step + first * left_step, left_step, count) for row in rows
            ]
            starts = [column * column_step + first * right_step for column in columns]
            if is_whole and column_step == 1:
                weights = [right.run(starts[0] + k * right_step, 1, _NR) for k in range(count)]
            else:
                runs = [right.run(start, right_step, count).scalars() for start in starts]
                weights = [vector_of(each) for each in zip(*runs, strict=True)]
            for k, each in enumerate(weights):
                sums[:] = [fma(s, x[[k] * _NR], each) for s, x in zip(sums, inputs, strict=True)]

        if (whole := depth // _UNIT) != 0:
            with striding(member, whole, team, sums, _UNIT, MOST_TURNS) as index:
                steps(index * _UNIT, _UNIT)
        if depth % _UNIT != 0:
            with loop(as_index(whole * _UNIT) + member, depth, team, sums) as index:
                steps(index, 1)
        return self.shader.across_team(sums, Expr.__add__)


class _Side(NamedTuple):
    """One matrix."""

    start: Buffer
    type: TensorType

    def run(self, first: Index, stride: int, count: int) -> Expr:
        """So many elements, as floats less their zero point."""
        if stride == 1:
            loaded = (self.start + first).load(count)
        else:
            loaded = vector_of([self.start[first + index * stride] for index in range(count)])
        return centered(loaded, self.type).to(FLOAT32)
