"""The kernel for products of two tensors that are both computed.

For each matrix and each block of its columns, the right side is packed as weights would have been.
Codes are multiplied as floats, where that is exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from layerfold.dialect import BatchMatMul, Op, constant_value
from layerfold.dialect.axes import Order, composed, inverse
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.cpu.family import Family, KernelPlan, Site
from layerfold.lowering.cpu.fusion.epilogue import Accumulators, Epilogue
from layerfold.lowering.cpu.fusion.formulas import BYTES
from layerfold.lowering.cpu.gemm.microkernel import Microkernel, Segments
from layerfold.lowering.cpu.gemm.tiling import RegisterTile, choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Index, concatenate, constant
from layerfold.lowering.emit.loops import block_start, blocks, loop
from layerfold.lowering.emit.quantization import centered
from layerfold.support.integers import ceil_div


def _strides(shape: Sequence[int], perm: Order, rank: int) -> list[int]:
    """Of each axis after `perm`, with more in front up to `rank`. One that broadcasts has 0."""
    own = [math.prod(shape[axis + 1 :]) * (shape[axis] > 1) for axis in perm]
    return [0] * (rank - len(own)) + own


def _operand_strides(op: BatchMatMul) -> list[list[int]]:
    """Of each operand, with the matrices last and as they are multiplied."""
    found = []
    for (x, is_transposed, _), perm in zip(op.sides, op.perms, strict=False):
        *batch, down, across = _strides(x.shape, perm, op.result.rank)
        found.append([*batch, *((across, down) if is_transposed else (down, across))])
    return found


@dataclass(frozen=True, kw_only=True)
class BatchedPlan(KernelPlan):
    tile: RegisterTile
    packs_left: bool


class BatchedGemm(Family[BatchMatMul, BatchedPlan]):
    name, has_rows, reads_slices = "batched gemm", False, False

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, BatchMatMul) or op.perms[2][-1] != op.result.rank - 1:
            return False
        types = [x.type for x in (op.left, op.right, op.result)]
        depth = multiply_adds(op) // op.result.type.size
        is_exact = depth * 255**2 < 2**24 and all(
            t.quantization and t.dtype in BYTES for t in types
        )
        is_computed = constant_value(op.right) is None
        return is_computed and (is_exact or types[2].dtype == FLOAT32) and op.result.shape[-1] >= 4

    @classmethod
    def planned(cls, op: BatchMatMul, site: Site) -> BatchedPlan:
        isa, (*_, rows, columns) = site.isa, composed(op.result.shape, inverse(op.perms[2]))
        left, _ = _operand_strides(op)
        return BatchedPlan(
            isa=isa,
            lanes=isa.lanes,
            tile=choose_tile(isa, isa.floats, rows, columns),
            packs_left=left[-1] > 1 or bool(op.left.type.quantization),
        )

    def allocate(self) -> None:
        op, isa, nr = self.op, self.isa, self.plan.tile.nr
        *self.batch, self.rows, self.columns = composed(op.result.shape, inverse(op.perms[2]))
        self.depth = multiply_adds(op) // op.result.type.size
        self.left, self.right = _operand_strides(op)
        self.result = _strides(op.result.shape, inverse(op.perms[2]), op.result.rank)
        self.packed_left, step = None, self.left[-2]
        if self.plan.packs_left:
            self.packed_left, step = (
                self.dispatch.scratch(self.rows * self.depth, FLOAT32),
                self.depth,
            )
        segments = Segments(length=self.depth, pixel_step=step)
        self.microkernel = Microkernel(isa=isa, product=isa.floats, segments=segments, nr=nr)
        self.packed = self.dispatch.scratch(self.depth * nr, FLOAT32)
        self.epilogue = Epilogue(op, self.post_ops, nr)

    def _start(self, matrix: Index, strides: list[int]) -> Index:
        start: Index = 0
        for axis, size in enumerate(self.batch):
            start += matrix // math.prod(self.batch[axis + 1 :]) % size * strides[axis]
        return start

    def whole(self) -> None:
        op, width, matrices = self.op, self.plan.tile.nr, math.prod(self.batch)
        count = ceil_div(self.columns, width)
        with loop(*((0, 1) if matrices == 1 else self.dispatch.share(matrices))) as matrix:
            left = self.x.buffer + self._start(matrix, self.left)
            right = self.post_ops.tensors[op.right].buffer + self._start(matrix, self.right)
            if self.packed_left:
                self._copy(0, left, self.packed_left, (self.rows, self.depth), self.depth)
            with loop(*(self.dispatch.share(count) if matrices == 1 else (0, count))) as block:
                column = block_start(block, self.columns, width)
                shape = self.depth, min(width, self.columns)
                self._copy(1, right + column * self.right[-1], self.packed, shape, width)
                self._block(self.packed_left or left, self._start(matrix, self.result), column)

    def _copy(
        self, side: int, start: Buffer, target: Buffer, shape: tuple[int, int], step: int
    ) -> None:
        lanes, type = min(self.isa.lanes, shape[1]), self.op.operands[side].type
        down, across = (self.left, self.right)[side][-2:]
        with blocks(shape[1], lanes) as first, loop(0, shape[0]) as row:
            source = start + row * down + first * across
            if across > 1:
                loaded = concatenate([(source + lane * across).load(1) for lane in range(lanes)])
            else:
                loaded = source.load(lanes)
            (target + row * step + first).store(centered(loaded, type).to(FLOAT32))

    def _block(self, left: Buffer, start: Index, column: Index) -> None:
        microkernel, mr = self.microkernel, self.plan.tile.mr
        with blocks(self.rows, mr) as top:
            sums = [constant(0, FLOAT32, self.isa.lanes)] * (mr * microkernel.vectors)
            microkernel.accumulate(sums, left + top * microkernel.segments.pixel_step, self.packed)
            first, step = start // self.columns, self.result[-2] // self.columns
            rows = enumerate(microkernel.by_pixel(sums))
            self.epilogue.store(
                column, [Accumulators(first + (top + i) * step, x) for i, x in rows]
            )
