"""The kernel for products of two tensors that are both computed.

For each matrix and each block of its columns, the right side is packed as weights would have been.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from layerfold.dialect import BatchMatMul, Op
from layerfold.dialect.axes import composed, inverse
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.gemm.gemv import RowProduct
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Segments
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, concatenate, constant, lesser
from layerfold.lowering.emit.loops import balanced, block_start, branch, chunks, covering, loop
from layerfold.lowering.emit.quantization import centered
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.matrices import (
    is_batched_product,
    matrix_start,
    operand_strides,
    result_strides,
)
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div

# With no more rows, packing the right side would take longer than multiplying by it.
_FEW_ROWS = 2


@dataclass(frozen=True, kw_only=True)
class BatchedPlan(KernelPlan):
    tile: RegisterTile
    packs_left: bool
    most_unpacked_rows: int
    """Up to so many rows are multiplied by the right side where it lies."""


class BatchedGemm(Family[BatchMatMul, BatchedPlan]):
    name, has_rows, reads_slices = "batched gemm", False, False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return is_batched_product(op) and typical(op.result.shape[-1]) >= 4

    @classmethod
    def planned(cls, op: BatchMatMul, site: Site) -> BatchedPlan:
        isa, (*_, rows, columns) = site.isa, composed(op.result.shape, inverse(op.perms[2]))
        left, right = operand_strides(op)
        is_in_order = right[-1] == 1 or (left[-1] == right[-2] == 1 and not is_open(op.depth))
        is_few = is_open(rows) or rows <= _FEW_ROWS
        return BatchedPlan(
            isa=isa,
            lanes=isa.lanes,
            tile=choose_tile(
                isa, isa.floats, typical(rows), typical(columns), choices=site.choices
            ),
            packs_left=left[-1] not in (0, 1) or bool(op.left.type.quantization),
            most_unpacked_rows=_FEW_ROWS * (is_few and is_in_order and op.left.type.is_float),
        )

    def allocate(self) -> None:
        op, isa, nr = self.op, self.isa, self.plan.tile.nr
        *self.batch, self.rows, self.columns = composed(op.result.shape, inverse(op.perms[2]))
        self.depth = op.depth
        self.left, self.right = operand_strides(op)
        self.result = result_strides(op)
        self.packed_left, step = None, self.left[-2]
        if self.plan.packs_left:
            self.packed_left, step = (
                self.dispatch.scratch(self.rows * self.depth, FLOAT32),
                self.depth,
            )
        segments = Segments(length=self.depth, pixel_step=step)
        self.microkernel = Microkernel(isa=isa, product=isa.floats, segments=segments, nr=nr)
        self.packed = self.dispatch.scratch(self.depth * nr, FLOAT32)
        if is_open(self.columns):
            self.finished = self.dispatch.scratch(self.plan.tile.mr * nr, FLOAT32)
        else:
            self.epilogue = Epilogue(op, self.post_ops, nr)

    def whole(self) -> None:
        most = self.plan.most_unpacked_rows
        if most and is_open(self.rows):
            is_few = as_index(self.rows) <= most
            branch(is_few, partial(self._each, self._unpacked), partial(self._each, self._packed))
        else:
            self._each(self._unpacked if most else self._packed)

    def _each(self, multiply: Callable[[Buffer, Buffer, Index], None]) -> None:
        """Workgroups share the matrices or, if there is only one, its columns."""
        matrices = math.prod(self.batch)
        with loop(*((0, 1) if matrices == 1 else self.dispatch.share(matrices))) as matrix:
            left = self.x.buffer + matrix_start(matrix, self.batch, self.left)
            right = self.post_ops.tensors[self.op.right].buffer + matrix_start(
                matrix, self.batch, self.right
            )
            multiply(
                left, right, as_index(matrix_start(matrix, self.batch, self.result)) // self.columns
            )

    def _share(self, count: int) -> tuple[Index, Index]:
        return self.dispatch.share(count) if math.prod(self.batch) == 1 else (0, count)

    def _pixel(self, first: Index, row: Index) -> Index:
        return first + row * (self.result[-2] // self.columns)

    def _unpacked(self, left: Buffer, right: Buffer, first: Index) -> None:
        start, stop = self._share(self.columns)
        product = RowProduct(self.isa, self.depth, self.left[-1], *self.right[-2:])
        with loop(0, self.rows) as row:
            for run in chunks(stop - start, product.most_columns):
                with run.loop() as offset:
                    column = start + offset
                    sums = product(
                        left + row * self.left[-2], right + column * self.right[-1], run.size
                    )
                    self.post_ops.store(sums, self._pixel(first, row), column)

    def _packed(self, left: Buffer, right: Buffer, first: Index) -> None:
        width = self.plan.tile.nr
        if self.packed_left:
            self._copy(0, left, self.packed_left, (self.rows, self.depth), self.depth)
        with loop(*self._share(ceil_div(self.columns, width))) as block:
            if is_open(self.columns):
                column = block * width
                used = lesser(self.columns - as_index(column), width)
            else:
                column, used = block_start(block, self.columns, width), min(width, self.columns)
            self._copy(1, right + column * self.right[-1], self.packed, (self.depth, used), width)
            self._block(self.packed_left or left, first, column, used)

    def _copy(
        self, side: int, start: Buffer, target: Buffer, shape: tuple[int, Index], step: int
    ) -> None:
        (down, across), type = (self.left, self.right)[side][-2:], self.op.operands[side].type
        count, lanes = shape[1], self.isa.lanes
        for run in chunks(count, lanes) if isinstance(count, Expr) else covering(count, lanes):
            with run.loop() as first, loop(0, shape[0]) as row:
                source = start + row * down + first * across
                if across not in (0, 1):
                    loaded = concatenate([(source + i * across).load(1) for i in range(run.size)])
                else:
                    loaded = source.load(run.size)
                (target + row * step + first).store(centered(loaded, type).to(FLOAT32))

    def _block(self, left: Buffer, first: Index, column: Index, used: Index) -> None:
        microkernel, mr = self.microkernel, self.plan.tile.mr
        for tiles in balanced(self.rows, mr) if is_open(self.rows) else covering(self.rows, mr):
            with tiles.loop() as top:
                sums = [constant(0, FLOAT32, self.isa.lanes)] * (tiles.size * microkernel.vectors)
                pixels = left + top * microkernel.segments.pixel_step
                microkernel.accumulate(sums, pixels, self.packed)
                if is_open(self.columns):
                    self._store_some(sums, self._pixel(first, top), column, used)
                else:
                    rows = enumerate(microkernel.by_pixel(sums))
                    tile = [Accumulators(self._pixel(first, top + i), x) for i, x in rows]
                    self.epilogue.store(column, tile)

    def _store_some(self, sums: list[Expr], first: Index, column: Index, used: Index) -> None:
        """Only `used` columns of the tile are the result's. They leave it through memory."""
        lanes, width = self.isa.lanes, self.plan.tile.nr
        for index, each in enumerate(sums):
            (self.finished + index * lanes).store(each)
        for run in chunks(used, lanes):
            with run.loop() as offset, loop(0, len(sums) * lanes // width) as row:
                vector = (self.finished + row * width + offset).load(run.size)
                self.post_ops.store(vector, self._pixel(first, row), column + offset)
