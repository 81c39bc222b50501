"""The kernel for products of two tensors that are both computed.

For each matrix and each block of its columns, the right side is packed as weights would have been.
Codes are multiplied as floats, where that is exact.
"""

import math
from collections.abc import Sequence

from layerfold.dialect import BatchMatMul, Op, constant_value
from layerfold.dialect.axes import Order, composed, inverse
from layerfold.dialect.matrix import multiply_adds
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.dispatch import Buffer
from layerfold.lowering.expressions import Index, concatenate, constant
from layerfold.lowering.kernels.epilogue import Epilogue, Sums
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.kernels.instruction_set import InstructionSet
from layerfold.lowering.kernels.products import Products, Runs
from layerfold.lowering.kernels.stage import Stage
from layerfold.lowering.kernels.tiling import choose_tile
from layerfold.lowering.loops import block_start, blocks, loop
from layerfold.lowering.numerics import centered


def _strides(shape: Sequence[int], perm: Order, rank: int) -> list[int]:
    """Of each axis after `perm`, with more in front up to `rank`. One that broadcasts has 0."""
    own = [math.prod(shape[axis + 1 :]) * (shape[axis] > 1) for axis in perm]
    return [0] * (rank - len(own)) + own


class Batched(Stage[BatchMatMul]):
    name, has_rows, reads_parts = "batched matrix", False, False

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

    def prepare(self) -> None:
        op, isa, rank = self.op, self.isa, self.op.result.rank
        *self.batch, self.rows, self.columns = composed(op.result.shape, inverse(op.perms[2]))
        self.depth = multiply_adds(op) // op.result.type.size
        self.left, self.right = (
            _strides(x.shape, p, rank) for x, p in zip(op.operands, op.perms, strict=False)
        )
        for strides, (_, is_transposed, _) in zip((self.left, self.right), op.sides, strict=True):
            strides[-2:] = strides[-2:][:: -1 if is_transposed else 1]
        self.result = _strides(op.result.shape, inverse(op.perms[2]), rank)
        self.tile = choose_tile(isa, isa.floats, self.rows, self.columns, True, False)
        self.staged = None
        if self.left[-1] > 1 or op.left.type.quantization:
            self.staged = self.kernel.scratch(self.rows * self.depth, FLOAT32)
        runs = Runs(self.depth, self.depth if self.staged else self.left[-2])
        self.products = Products(isa, isa.floats, runs, self.tile.columns)
        self.packed = self.kernel.scratch(self.depth * self.products.width, FLOAT32)
        self.epilogue = Epilogue(op, self.tail, self.kernel, self.products.width)

    def _start(self, matrix: Index, strides: list[int]) -> Index:
        start: Index = 0
        for axis, size in enumerate(self.batch):
            start += matrix // math.prod(self.batch[axis + 1 :]) % size * strides[axis]
        return start

    def whole(self) -> None:
        op, width, matrices = self.op, self.products.width, math.prod(self.batch)
        count = -(-self.columns // width)
        with loop(*((0, 1) if matrices == 1 else self.kernel.share(matrices))) as matrix:
            left = self.x.buffer + self._start(matrix, self.left)
            right = self.tail.tensors[op.right].buffer + self._start(matrix, self.right)
            if self.staged:
                self._copy(0, left, self.staged, (self.rows, self.depth), self.depth)
            with loop(*(self.kernel.share(count) if matrices == 1 else (0, count))) as block:
                column = block_start(block, self.columns, width)
                shape = self.depth, min(width, self.columns)
                self._copy(1, right + column * self.right[-1], self.packed, shape, width)
                self._block(self.staged or left, self._start(matrix, self.result), column)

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
        rows, columns = self.tile
        with blocks(self.rows, rows) as top:
            sums = [constant(0, FLOAT32, self.isa.lanes)] * (rows * columns)
            self.products.accumulate(sums, left + top * self.products.runs.pixel_step, self.packed)
            first, step = start // self.columns, self.result[-2] // self.columns
            tile = [
                Sums(first + (top + r) * step, sums[r * columns :][:columns]) for r in range(rows)
            ]
            self.epilogue.store(column, tile)
