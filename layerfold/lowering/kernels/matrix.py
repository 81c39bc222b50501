"""The kernel for fully connected layers and for 1x1, dense and grouped convolutions.

for each band of lines:              small enough to stay in cache
    stage the band
    for each block of channels:      its packed weights are read in order
        for each tile of the band:   its sums stay in registers
            bias, multiply-adds, epilogue
"""

import numpy as np

from layerfold.dialect import Convolution2d, FullyConnected, Op, Slide
from layerfold.dialect.types import INT8
from layerfold.lowering.dispatch import ALIGNMENT, Buffer
from layerfold.lowering.expressions import Expr, Index, lesser
from layerfold.lowering.kernels.epilogue import Epilogue, Sums
from layerfold.lowering.kernels.factors import Factors, can_pack, fits, in_blocks, in_parts, padded
from layerfold.lowering.kernels.instruction_set import InstructionSet
from layerfold.lowering.kernels.offsets import Offsets, channel_offsets
from layerfold.lowering.kernels.products import Products
from layerfold.lowering.kernels.stage import Stage
from layerfold.lowering.kernels.staging import Lines, Pointwise, Windowed
from layerfold.lowering.kernels.tiling import Tile, choose_tile
from layerfold.lowering.loops import balanced, block_start, loop
from layerfold.signature import Array

# Every band reads all the weights. While they fit in a core's L2 cache, that is cheap, and a band
# takes half of L1. Larger weights should be read few times, so a band then takes a part of L2.
_SMALL_WEIGHTS, _L1_BAND, _L2_BAND = 256 * 1024, 16 * 1024, 192 * 1024
# With fewer pixels than this to each weight, widening 8-bit weights in registers is as fast as
# fetching 16-bit ones. Such layers hold most of a network's weights.
_FEW_PIXELS = 64
# What `Offsets` costs a pixel, in multiply-adds, most of it to add up the lanes of a vector.
_OFFSETS_COST = 16


class Matrix(Stage[Convolution2d | FullyConnected]):
    name = "matrix"

    @classmethod
    def takes(cls, op: Op, isa: InstructionSet) -> bool:
        return isinstance(op, Convolution2d | FullyConnected) and can_pack(op)

    @classmethod
    def window(cls, op: Convolution2d | FullyConnected) -> Slide | None:
        return op.window[0] if isinstance(op, Convolution2d) else None

    def prepare(self) -> None:
        op, kernel, factors = self.op, self.kernel, Factors(self.op, self.isa)
        self.product, self.channels = factors.product, op.result.shape[-1]
        self.groups = getattr(op, "groups", 1)
        # Floats keep their groups apart, since a zero weight would make a NaN of an infinity.
        self.apart = self.groups if self.product.sum.kind == "f" else 1
        self.span = self._groups_in_a_block() if self.apart == 1 else 1
        depth, weights = self.span * factors.weights.shape[-1], factors.weights
        is_lean = self.product.weight.itemsize == 2 and op.places < _FEW_PIXELS
        widens = (is_lean or op.is_dynamic_range) and fits(weights, INT8)
        self.lines, self.tile = self._geometry(factors, depth, widens)
        self.products = Products(self.isa, self.product, self.lines, self.tile.columns)
        self.width = self.products.width
        weights = self._side_by_side(weights) if self.span > 1 else weights
        weights = weights.reshape(len(weights), -1)

        # Weights of 9 bits are multiplied in parts, or else less an offset for each channel.
        parts, offsets = in_parts(weights, self.product.weight), None
        extra = (len(parts) - 1) * -(-self.channels // self.isa.lanes) * weights.shape[1]
        if self.groups == 1 and extra > _OFFSETS_COST * self.product.depth:
            parts = [weights - (offsets := channel_offsets(weights))[:, None]]
        self.lines.repeats = len(parts)
        packed = np.concatenate(
            list(map(self.products.pack, np.split(np.hstack(parts), self.apart))),
            dtype=INT8 if widens else self.product.weight,
            casting="unsafe",
        )
        self.blocks, self.block_size = len(packed), packed[0].size
        self.band = 1 if self.by_rows else self._lines_in_band(packed.nbytes)

        self.epilogue = Epilogue(op, self.tail, kernel, self.width, self.apart)
        self.weights = kernel.constant(packed)
        self.bias = kernel.constant(padded(factors.bias, self.epilogue.reach))
        self.offsets = None
        if offsets is not None:
            self.offsets = Offsets(kernel, padded(offsets, self.width), self.lines, self.band)
        # The slack is for the last step of a run, which may read on and multiply that by zero.
        self.slot = -(-(self.lines.size + self.product.depth - 1) // ALIGNMENT) * ALIGNMENT
        if self.lines.staged:
            self.scratch = kernel.scratch(self.band * self.slot, self.product.activation)

    def _groups_in_a_block(self) -> int:
        """Groups that do not fill whole vectors share one, which is then the whole block."""
        size, lanes = self.channels // self.groups, self.isa.lanes
        starts = range(0, self.channels, lanes)
        firsts = [min(start, max(self.channels - lanes, 0)) for start in starts]
        most = max((first + lanes - 1) // size - first // size + 1 for first in firsts)
        return min(most, self.groups)

    def _first_group(self, channel: Index) -> Index:
        """Of the `span` groups that the block from `channel` on reads."""
        return lesser(channel // (self.channels // self.groups), self.groups - self.span)

    def _side_by_side(self, weights: Array) -> Array:
        """For each channel of each block, with zeros for the block's other groups."""
        channels = in_blocks(np.arange(self.channels), min(self.width, self.channels))
        places = channels // (self.channels // self.groups)
        places -= np.array([self._first_group(int(first)) for first in channels[:, 0]])[:, None]
        wide = np.zeros(
            (channels.size, *weights.shape[1:-1], self.span, weights.shape[-1]), weights.dtype
        )
        wide[np.arange(channels.size), ..., places.ravel(), :] = weights[channels.ravel()]
        return wide

    def _geometry(self, factors: Factors, depth: int, widens: bool) -> tuple[Lines, Tile]:
        op, group = self.op, self.channels // self.groups * (self.span < self.groups)
        group = self.isa.lanes if group % self.isa.lanes else group

        def tile(width: int, overlap: bool) -> Tile:
            channels, shared = self.channels // self.apart, group * (self.apart == 1)
            return choose_tile(self.isa, self.product, width, channels, overlap, widens, shared)

        if isinstance(op, Convolution2d) and (
            self.by_rows or not all(a.is_trivial for a in op.window)
        ):
            return Windowed(op, factors, self.x, depth), tile(op.result.shape[2], overlap=False)
        chosen = tile(op.places, overlap=True)
        return Pointwise(op, factors, self.x, depth, chosen.rows), chosen

    def _lines_in_band(self, weight_bytes: int) -> int:
        room = _L1_BAND if weight_bytes <= _SMALL_WEIGHTS else _L2_BAND
        read = self.lines.size * self.product.activation.itemsize
        written = self.lines.width * self.channels * self.op.result.type.dtype.itemsize
        bands = -(-self.lines.count // max(room // (read + written), 1))
        return -(-self.lines.count // bands)

    def whole(self) -> None:
        kernel, lines = self.kernel, self.lines
        # Workgroups divide whichever is larger, and each reads all of the other.
        is_heavy = self.blocks > 1 and self.blocks * self.block_size > lines.count * lines.size
        by_blocks = is_heavy or lines.count == 1
        start, stop = (0, lines.count) if by_blocks else kernel.share(lines.count)
        own = kernel.share(self.blocks) if by_blocks else (0, self.blocks)
        with loop(start, stop, self.band) as first:
            self._band(first, lesser(stop - first, self.band), own)

    def row(self, y: Index) -> None:
        self._band(y, 1, (0, self.blocks))

    def _band(self, first: Index, slots: Index, own: tuple[Index, Index]) -> None:
        lines = self.lines

        def origin(slot: Index) -> Buffer:
            return self.scratch + slot * self.slot if lines.staged else lines.origin(first + slot)

        with loop(0, slots) as slot:
            if lines.staged:
                lines.stage(first + slot, origin(slot))
            if self.offsets:
                self.offsets.sum_line(origin(slot), slot)
        with loop(*own) as block, loop(0, slots) as slot:
            self._line(origin(slot), lines.first_pixel(first + slot), slot, block)

    def _line(self, origin: Buffer, pixel: Index, slot: Index, block: Index) -> None:
        """One block of channels, for each pixel of a line."""
        size, columns = self.channels // self.apart, self.tile.columns
        if self.apart == 1:
            channel = block_start(block, size, self.width)
        else:
            each = self.blocks // self.apart
            channel = block // each * size + block_start(block % each, size, self.width)
        weights = self.weights + block * self.block_size
        if self.span < self.groups:
            origin += self._first_group(channel) * (self.lines.run // self.span)
        for tiles in balanced(self.lines.width, self.tile.rows):
            with tiles.loop() as left:
                rows = range(tiles.size)
                sums = [each for row in rows for each in self._start(slot, left + row, channel)]
                self.products.accumulate(sums, origin + left * self.lines.pixel_step, weights)
                by_row = [Sums(pixel + left + row, sums[row * columns :][:columns]) for row in rows]
                self.epilogue.store(channel, by_row)

    def _start(self, slot: Index, pixel: Index, channel: Index) -> list[Expr]:
        """One pixel's sums, before any product."""
        sums = []
        for first in range(0, self.width, self.isa.lanes):
            bias = (self.bias + channel + first).load(self.isa.lanes)
            if self.offsets:
                bias += self.offsets.correction(slot, pixel, channel + first)
            sums.append(bias)
        return sums
