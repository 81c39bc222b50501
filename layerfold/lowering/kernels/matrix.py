"""The kernel for fully connected layers and for 1x1 and dense convolutions.

for each band of lines:              small enough to stay in cache
    stage the band
    for each block of channels:      its packed weights are read in order
        for each tile of the band:   its sums stay in registers
            bias, multiply-adds, epilogue
"""

from collections.abc import Callable, Sequence
from functools import partial

from layerfold.dialect import Convolution2d, FullyConnected, MultiplyAccumulate
from layerfold.dialect.types import INT8
from layerfold.lowering.dispatch import ALIGNMENT, Buffer
from layerfold.lowering.expressions import Expr, Index, lesser
from layerfold.lowering.kernels.epilogue import Epilogue, Sums
from layerfold.lowering.kernels.factors import Factors, block_start, fits, in_blocks, padded
from layerfold.lowering.kernels.fusion import Fusion
from layerfold.lowering.kernels.kernel import Kernel
from layerfold.lowering.kernels.offsets import Offsets, channel_offsets
from layerfold.lowering.kernels.registry import generate
from layerfold.lowering.kernels.staging import Lines, Pointwise, Windowed
from layerfold.lowering.kernels.tiling import Tile, choose_tile
from layerfold.lowering.loops import balanced, chunks, loop
from layerfold.lowering.tensors import Tensor
from layerfold.signature import Array

# Every band reads all the weights. While they fit in a core's L2 cache, that is cheap, and a band
# takes half of L1. Larger weights should be read few times, so a band then takes a part of L2.
_SMALL_WEIGHTS, _L1_BAND, _L2_BAND = 256 * 1024, 16 * 1024, 192 * 1024
# With fewer pixels than this to each weight, widening 8-bit weights in registers is as fast as
# fetching 16-bit ones. Such layers hold most of a network's weights.
_FEW_PIXELS = 64
# Steps in a loop's body. With more, LLVM keeps loads alive from one to the next, and spills.
_UNROLL = 2


@generate.register
def matrix(
    op: Convolution2d | FullyConnected, fusion: Fusion, kernel: Kernel, inputs: Sequence[Tensor]
) -> None:
    work = op.result.type.size * op.weights.type.size // op.weights.shape[0]
    with kernel.body(inputs, work) as (x, *residual):
        _Matrix(op, fusion, kernel, residual).emit(x)


class _Matrix:
    def __init__(
        self, op: MultiplyAccumulate, fusion: Fusion, kernel: Kernel, residual: Sequence[Buffer]
    ) -> None:
        self.kernel, self.isa = kernel, kernel.isa
        factors = Factors(op, kernel.isa)
        self.product, self.channels = factors.product, op.result.shape[-1]
        pixels = op.result.type.size // self.channels
        weights = factors.weights.reshape(self.channels, -1)
        offsets = None if fits(weights, self.product.weight) else channel_offsets(weights)
        is_lean = self.product.weight.itemsize == 2 and pixels < _FEW_PIXELS
        widens = (is_lean or op.is_dynamic_range) and fits(weights, INT8)

        self.lines, self.tile = self._geometry(op, factors, pixels, widens)
        self.width = self.tile.columns * self.isa.lanes
        self.steps = -(-self.lines.run // self.product.depth)
        packed = self._pack(weights if offsets is None else weights - offsets[:, None])
        packed = packed.astype(INT8 if widens else self.product.weight)
        self.blocks, self.block_size = len(packed), packed[0].size
        self.band = self._lines_in_band(packed.nbytes, op.result.type.dtype.itemsize)

        self.epilogue = Epilogue(op, fusion, kernel, residual, self.width)
        self.weights = kernel.constant(packed)
        self.bias = kernel.constant(padded(factors.bias, self.width))
        self.offsets = None
        if offsets is not None:
            self.offsets = Offsets(kernel, padded(offsets, self.width), self.lines, self.band)

    def _geometry(
        self, op: MultiplyAccumulate, factors: Factors, pixels: int, widens: bool
    ) -> tuple[Lines, Tile]:
        def tile(width: int, overlap: bool) -> Tile:
            return choose_tile(self.isa, self.product, width, self.channels, overlap, widens)

        if isinstance(op, Convolution2d) and not all(axis.is_trivial for axis in op.window):
            return Windowed(op, factors), tile(op.result.shape[2], overlap=False)
        chosen = tile(pixels, overlap=True)
        return Pointwise(op, factors, chosen.rows), chosen

    def _pack(self, weights: Array) -> Array:
        """As `[block, run, step, channel, depth]`, the order in which a tile reads them."""
        runs = weights.reshape(self.channels, -1, self.lines.run)
        steps = padded(runs, self.steps * self.product.depth, axis=2)
        blocks = in_blocks(steps.reshape(*runs.shape[:2], self.steps, -1), self.width)
        return blocks.transpose(0, 2, 3, 1, 4)

    def _lines_in_band(self, weight_bytes: int, result_itemsize: int) -> int:
        room = _L1_BAND if weight_bytes <= _SMALL_WEIGHTS else _L2_BAND
        read = self.lines.size * self.product.activation.itemsize
        written = self.lines.width * self.channels * result_itemsize
        bands = -(-self.lines.count // max(room // (read + written), 1))
        return -(-self.lines.count // bands)

    def emit(self, x: Buffer) -> None:
        kernel, lines = self.kernel, self.lines
        # The slack is for the last step of a run, which may read on and multiply that by zero.
        size = -(-(lines.size + self.product.depth - 1) // ALIGNMENT) * ALIGNMENT
        scratch = kernel.scratch(self.band * size, self.product.activation) if lines.staged else x
        # Workgroups divide whichever is larger, and each reads all of the other.
        by_blocks = self.blocks > 1 and self.blocks * self.block_size > lines.count * lines.size
        start, stop = (0, lines.count) if by_blocks else kernel.share(lines.count)
        blocks = kernel.share(self.blocks) if by_blocks else (0, self.blocks)

        with loop(start, stop, self.band) as first:
            slots = lesser(stop - first, self.band)

            def origin(slot: Index) -> Buffer:
                return scratch + slot * size if lines.staged else lines.origin(x, first + slot)

            with loop(0, slots) as slot:
                if lines.staged:
                    lines.stage(x, first + slot, origin(slot))
                if self.offsets:
                    self.offsets.sum_line(origin(slot), slot)
            with loop(*blocks) as block, loop(0, slots) as slot:
                self._line(origin(slot), lines.first_pixel(first + slot), slot, block)

    def _line(self, origin: Buffer, pixel: Index, slot: Index, block: Index) -> None:
        """One block of channels, for each pixel of a line."""
        channel, columns = block_start(block, self.channels, self.width), self.tile.columns
        weights = self.weights + block * self.block_size
        for tiles in balanced(self.lines.width, self.tile.rows):
            with tiles.loop() as left:
                rows = range(tiles.size)
                sums = [each for row in rows for each in self._start(slot, left + row, channel)]
                self._accumulate(sums, origin + left * self.lines.pixel_step, weights)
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

    def _accumulate(self, sums: list[Expr], pixels: Buffer, weights: Buffer) -> None:
        if self.product.pixels == 1:
            return self._walk(sums, weights, pixels, partial(self._multiply, sums))
        # An odd pixel is paired with itself.
        columns, rows = self.tile.columns, len(sums) // self.tile.columns
        pairs = [(row, min(row + 1, rows - 1)) for row in range(0, rows, 2)]
        places = [(a * columns + c, b * columns + c) for a, b in pairs for c in range(columns)]
        joint = [half for a, b in places for half in self.isa.paired(sums[a], sums[b])]
        self._walk(joint, weights, pixels, partial(self._multiply_pairs, joint, pairs))
        for index, (a, b) in enumerate(places):
            sums[a], sums[b] = self.isa.paired(*joint[2 * index :][:2])
        return None

    def _walk(
        self,
        sums: list[Expr],
        weights: Buffer,
        pixels: Buffer,
        multiply: Callable[[Buffer, Buffer, int], None],
    ) -> None:
        """Over the steps of each run, as many at a time as one load of activations serves."""
        depth = self.product.depth
        with self.lines.runs(pixels, carrying=sums) as (run, index):
            for steps in chunks(self.steps, max(_UNROLL, self.isa.steps_per_load)):
                with steps.loop(carrying=sums) as step:
                    packed = weights + (index * self.steps + step) * (self.width * depth)
                    for load in range(0, steps.size, self.isa.steps_per_load):
                        count = min(self.isa.steps_per_load, steps.size - load)
                        activations = run + step * depth + load * depth
                        multiply(activations, packed + load * self.width * depth, count)

    def _multiply(self, sums: list[Expr], pixels: Buffer, weights: Buffer, steps: int) -> None:
        """`steps` multiply-adds on every sum of the tile, from one load for each pixel."""
        isa, depth, columns = self.isa, self.product.depth, self.tile.columns
        size, loaded = isa.lanes * depth, {}
        for step in range(steps):
            places = (weights + (step * columns + column) * size for column in range(columns))
            vectors = [place.load(size).to(self.product.weight) for place in places]
            for row in range(len(sums) // columns):
                if step == 0:  # Not before it is needed: LLVM keeps to this order.
                    loaded[row] = (pixels + row * self.lines.pixel_step).load(steps * depth)
                activations = isa.broadcast(loaded[row], step, depth)
                for index, vector in enumerate(vectors, row * columns):
                    sums[index] = isa.multiply_add(sums[index], activations, vector)

    def _multiply_pairs(
        self,
        sums: list[Expr],
        pairs: list[tuple[int, int]],
        pixels: Buffer,
        weights: Buffer,
        steps: int,
    ) -> None:
        isa, depth, vectors = self.isa, self.product.depth, 2 * self.tile.columns
        size = isa.lanes * depth // 2
        operands = [
            isa.paired(
                *((pixels + row * self.lines.pixel_step).load(steps * depth) for row in pair)
            )
            for pair in pairs
        ]
        for step in range(steps):
            for column in range(vectors):
                vector = (weights + (step * vectors + column) * size).load(size)
                for index, activations in enumerate(operands):
                    place = index * vectors + column
                    sums[place] = isa.dot(sums[place], activations[step], vector)
