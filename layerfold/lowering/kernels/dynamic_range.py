"""The kernel for float pixels and 8-bit weights, on an instruction set that multiplies bytes.

A pixel is rounded to 16 bits of its largest value, and its high and its low bytes become two rows
of a tile. That takes half the instructions of float products, and no weight is converted.
"""

import numpy as np

from layerfold.dialect import Convolution2d, FullyConnected, Op
from layerfold.dialect.types import FLOAT32, INT8, INT32, UINT8
from layerfold.lowering.dispatch import ALIGNMENT, Buffer
from layerfold.lowering.expressions import Expr, Index, concatenate, constant, where
from layerfold.lowering.kernels.epilogue import Epilogue, Sums
from layerfold.lowering.kernels.factors import Factors, padded
from layerfold.lowering.kernels.instruction_set import InstructionSet
from layerfold.lowering.kernels.matrix import Matrix
from layerfold.lowering.kernels.products import Products, Runs
from layerfold.lowering.kernels.staging import Pointwise
from layerfold.lowering.kernels.tiling import choose_tile
from layerfold.lowering.loops import block_start, blocks, loop

# The largest number whose high and low bytes both fit int8.
_PEAK = 127 * 256 + 127
# Below this, `_PEAK` over a pixel's largest value would overflow.
_TINY = 1e-34
# With fewer channels, rounding costs what it saves. With more inputs, a sum could overflow.
_LEAST_CHANNELS, _MOST_INPUTS = 32, 2**16
# Bytes are narrowed a whole 128-bit register at a time.
_STEP = 16


class _Split(Pointwise):
    """A pixel is staged as two rows of `row` bytes. Its scale is the last four of the first."""

    def __init__(self, op: Convolution2d | FullyConnected, factors: Factors, stage: Matrix) -> None:
        super().__init__(op, factors, stage.x, op.input.shape[-1], stage.tile.rows // 2)
        self.row = -(-(self.run + 4) // _STEP) * _STEP
        self.staged, self.size = True, 2 * self.width * self.row

    def scale(self, slot: Buffer, pixel: Index) -> Buffer:
        return slot + (pixel * (2 * self.row) + (self.row - 4))

    def stage(self, line: Index, slot: Buffer) -> None:
        isa = self._factors.isa
        with loop(0, self.width) as pixel:
            source, high = self.origin(line) + pixel * self._x.step, slot + pixel * (2 * self.row)
            peak = self._peak(source)
            self.scale(slot, pixel).store((peak * (1 / _PEAK)).view(slot.dtype))
            factor = where(peak > _TINY, _PEAK / peak, 0).widened(isa.lanes)
            with blocks(self.run, _STEP) as first:
                loaded = ((source + first + i).load(isa.lanes) for i in range(0, _STEP, isa.lanes))
                steps = concatenate([isa.round(each * factor) for each in loaded]) + 0x8080
                for row, each in (high, steps >> 8), (high + self.row, steps):
                    codes = each.to(UINT8) ^ (0x80 if slot.dtype == INT8 else 0)
                    (row + first).store(codes.to(slot.dtype))

    def _peak(self, source: Buffer) -> Expr:
        """Floats without their signs compare as their bits do, and NaN is then the greatest."""
        peaks = [constant(0, INT32, _STEP)]
        with loop(0, -(-self.run // _STEP), carrying=peaks) as block:
            loaded = (source + block_start(block, self.run, _STEP)).load(_STEP)
            peaks[0] = peaks[0].maximum(loaded.view(INT32) & 0x7FFFFFFF)
        return peaks[0].folded(Expr.maximum).view(FLOAT32)


class DynamicRange(Matrix):
    name, has_rows = "dynamic range", False
    lines: _Split

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        if not isinstance(op, Convolution2d | FullyConnected) or not super().takes(op, isa):
            return False
        if isinstance(op, Convolution2d) and (
            op.groups > 1 or not all(a.is_trivial for a in op.window)
        ):
            return False
        weights, inputs, outputs = op.weights.type, op.input.shape[-1], op.result.shape[-1]
        is_plain = (
            op.input.type.dtype == FLOAT32
            and weights.dtype == INT8
            and not weights.zero_points.any()
        )
        is_deep = min(inputs, outputs) >= _LEAST_CHANNELS and inputs <= _MOST_INPUTS
        return is_plain and is_deep and isa.integers.activation.itemsize == 1

    def prepare(self) -> None:
        op, isa, kernel = self.op, self.isa, self.kernel
        self.product, self.channels, self.offsets = isa.integers, op.result.shape[-1], None
        self.tile = choose_tile(
            isa, self.product, 2 * op.places, self.channels, True, False, rows=2
        )
        self.lines = _Split(op, factors := Factors(op, isa), self)
        self.products = Products(
            isa, self.product, Runs(self.lines.run, self.lines.row), self.tile.columns
        )
        self.width, weights = self.products.width, factors.weights.reshape(self.channels, -1)
        packed = self.products.pack(weights.astype(INT8))
        self.blocks, self.block_size = len(packed), packed[0].size
        self.band = self._lines_in_band(packed.nbytes)
        self.epilogue = Epilogue(op, self.tail, kernel, self.width)
        zero = np.iinfo(self.product.activation).min + 128
        self.weights = kernel.constant(packed)
        self.bias = kernel.constant(padded(-zero * weights.sum(axis=1), self.width).astype(INT32))
        self.slot = -(-self.lines.size // ALIGNMENT) * ALIGNMENT
        self.scratch = kernel.scratch(self.band * self.slot, self.product.activation)

    def _line(self, origin: Buffer, pixel: Index, slot: Index, block: Index) -> None:
        channel, (rows, columns) = block_start(block, self.channels, self.width), self.tile
        sums = [each for _ in range(rows) for each in self._start(slot, 0, channel)]
        self.products.accumulate(sums, origin, self.weights + block * self.block_size)
        tile = []
        for row in range(rows // 2):
            scale = self.lines.scale(origin, row).load(4).view(FLOAT32).widened(self.isa.lanes)
            own = [each.to(FLOAT32) for each in sums[2 * row * columns :][: 2 * columns]]
            pairs = zip(own[:columns], own[columns:], strict=True)
            tile.append(Sums(pixel + row, [(high * 256 + low) * scale for high, low in pairs]))
        self.epilogue.store(channel, tile)
