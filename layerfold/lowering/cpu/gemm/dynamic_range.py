"""The kernel for float pixels and 8-bit weights, on an instruction set that multiplies bytes.

A pixel is rounded to 16 bits of its largest value, and its high and its low bytes become two rows
of a tile. That takes half the instructions of float products, and no weight is converted.
"""

import numpy as np

from layerfold.dialect import Convolution2d, FullyConnected, Op
from layerfold.dialect.types import FLOAT32, INT8, INT32, UINT8
from layerfold.lowering.cpu.family import Site
from layerfold.lowering.cpu.gemm.convolution import Gemm, GemmPlan, Weighted, blocked
from layerfold.lowering.cpu.gemm.input_packing import InputPacker, Lines
from layerfold.lowering.cpu.gemm.microkernel import Segments, Weights
from layerfold.lowering.cpu.gemm.tiling import choose_tile
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, concatenate, constant, where
from layerfold.lowering.emit.loops import block_start, blocks, loop, when
from layerfold.lowering.kernels.epilogue import Accumulators
from layerfold.support.dimensions import typical
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.signature import Array

# The largest number whose high and low bytes both fit int8.
_PEAK = 127 * 256 + 127
# Below this, `_PEAK` over a pixel's largest value would overflow.
_TINY = 1e-34
# With fewer channels, rounding costs what it saves. With more inputs, a sum could overflow.
_LEAST_CHANNELS, _MOST_INPUTS = 32, 2**16
# Bytes are narrowed a whole 128-bit register at a time.
_STEP = 16


def _scale(lines: Lines, slot: Buffer, pixel: Index) -> Buffer:
    """A pixel is packed as two rows of bytes. Its scale is the last four of the first."""
    row = lines.segments.pixel_step
    return slot + (pixel * (2 * row) + (row - 4))


class _Splitter(InputPacker):
    def pack(self, line: Index, slot: Buffer, first_row: Index = 0) -> None:
        isa, segments = self._factors.isa, self._lines.segments
        with loop(0, self.width(line)) as pixel:
            source = self.origin(line) + pixel * self._x.step
            high = slot + pixel * (2 * segments.pixel_step)
            peak = self._peak(source)
            _scale(self._lines, slot, pixel).store((peak * (1 / _PEAK)).view(slot.dtype))
            factor = where(peak > _TINY, _PEAK / peak, 0).padded(isa.lanes)
            with blocks(segments.length, _STEP) as first:
                loaded = ((source + first + i).load(isa.lanes) for i in range(0, _STEP, isa.lanes))
                steps = concatenate([isa.round(each * factor) for each in loaded]) + 0x8080
                for row, each in (high, steps >> 8), (high + segments.pixel_step, steps):
                    codes = each.to(UINT8) ^ (0x80 if slot.dtype == INT8 else 0)
                    (row + first).store(codes.to(slot.dtype))

    def _peak(self, source: Buffer) -> Expr:
        """Floats without their signs compare as their bits do, and NaN is then the greatest."""
        peaks = [constant(0, INT32, _STEP)]
        with loop(0, ceil_div(self._channels, _STEP), carrying=peaks) as block:
            loaded = (source + block_start(block, self._channels, _STEP)).load(_STEP)
            peaks[0] = peaks[0].maximum(loaded.view(INT32) & 0x7FFFFFFF)
        return peaks[0].folded(Expr.maximum).view(FLOAT32)


class DynamicRange(Gemm):
    name, has_rows = "dynamic range", False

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

    @classmethod
    def planned(cls, op: Weighted, site: Site) -> GemmPlan:
        isa, depth = site.isa, op.input.shape[-1]
        tile = choose_tile(
            isa,
            isa.integers,
            2 * typical(op.places),
            op.result.shape[-1],
            allows=lambda t: t.mr % 2 == 0,
            choices=site.choices,
        )
        row = round_up(depth + 4, _STEP)
        lines = Lines(
            count=ceil_div(op.places, tile.mr // 2),
            width=tile.mr // 2,
            size=tile.mr * row,
            segments=Segments(length=depth, pixel_step=row),
            is_packed=True,
        )
        plan = GemmPlan(
            isa=isa,
            lanes=isa.lanes,
            product=isa.integers,
            tile=tile,
            lines=lines,
            weight_dtype=INT8,
        )
        return blocked(op, plan, site)

    def starts(self) -> Array:
        zero, weights = np.iinfo(self.plan.product.activation).min + 128, self.factors.weights
        return np.asarray(-zero * weights.reshape(len(weights), -1).sum(1, dtype=INT32), INT32)

    def packer(self) -> InputPacker:
        return _Splitter(self.op, self.plan.lines, self.factors, self.x)

    def line(
        self,
        origin: Buffer,
        pixel: Index,
        width: Index,
        slot: Index,
        block: Index,
        weights: Weights,
    ) -> None:
        plan, microkernel = self.plan, self.microkernel
        channel = block_start(block, self.op.result.shape[-1], plan.tile.nr)
        sums = [each for _ in range(plan.tile.mr) for each in self.start(slot, 0, channel)]
        microkernel.accumulate(sums, origin, weights)
        rows, tile = microkernel.by_pixel(sums), []
        for index in range(plan.lines.width):
            scale = _scale(plan.lines, origin, index).load(4).view(FLOAT32).padded(self.isa.lanes)
            pairs = zip(rows[2 * index], rows[2 * index + 1], strict=True)
            reals = [(high.to(FLOAT32) * 256 + low.to(FLOAT32)) * scale for high, low in pairs]
            tile.append(Accumulators(pixel + index, reals))
        if not isinstance(width, Expr):
            return self.epilogue.store(channel, tile)
        for index, each in enumerate(tile):  # The rows past a short line hold anything.
            with when(width > index):
                self.epilogue.store(channel, [each])
        return None
