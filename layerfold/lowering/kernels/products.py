"""The inner loops of every matrix product: a tile of sums, which stay in registers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from layerfold.lowering.dispatch import Buffer
from layerfold.lowering.expressions import Expr, Index
from layerfold.lowering.kernels.factors import in_blocks, padded
from layerfold.lowering.kernels.instruction_set import InstructionSet, Product
from layerfold.lowering.loops import chunks, summing
from layerfold.signature import Array

# Steps in a loop's body. With more, LLVM keeps loads alive from one to the next, and spills.
_UNROLL = 2


class Runs:
    """What a pixel reads: a grid of `taps` runs of `run` elements, all that `repeats` times."""

    taps = (1, 1)
    tap_steps = (0, 0)
    repeats = 1

    def __init__(self, run: int, pixel_step: int) -> None:
        self.run, self.pixel_step = run, pixel_step

    @contextmanager
    def each(self, pixel: Buffer, sums: list[Expr]) -> Iterator[tuple[Buffer, Index]]:
        """Sum over a pixel's runs: where each starts, and its number."""
        down, across = self.taps
        with (
            summing(0, self.repeats, sums, down * across * self.run) as turn,
            summing(0, down, sums, across * self.run) as i,
            summing(0, across, sums, self.run) as j,
        ):
            start = pixel + i * self.tap_steps[0] + j * self.tap_steps[1]
            yield start, (turn * down + i) * across + j


class Products:
    """For tiles that are `columns` vectors wide. Sums are listed pixel by pixel."""

    def __init__(self, isa: InstructionSet, product: Product, runs: Runs, columns: int) -> None:
        self.isa, self.product, self.runs, self.columns = isa, product, runs, columns
        self.width, self.steps = columns * isa.lanes, -(-runs.run // product.depth)

    def pack(self, weights: Array) -> Array:
        """`[channel, ...]` as `[block, run, step, channel, depth]`, the order that a tile reads."""
        runs = weights.reshape(len(weights), -1, self.runs.run)
        steps = padded(runs, self.steps * self.product.depth, axis=2)
        blocks = in_blocks(steps.reshape(*runs.shape[:2], self.steps, -1), self.width)
        return blocks.transpose(0, 2, 3, 1, 4)

    def accumulate(self, sums: list[Expr], pixels: Buffer, weights: Buffer) -> None:
        if self.product.pixels == 1:
            return self._walk(sums, weights, pixels, partial(self._multiply, sums))
        # An odd pixel is paired with itself.
        columns, rows = self.columns, len(sums) // self.columns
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
        with self.runs.each(pixels, sums) as (run, index):
            for steps in chunks(self.steps, max(_UNROLL, self.isa.steps_per_load)):
                with steps.summing(sums, self.steps) as step:
                    packed = weights + (index * self.steps + step) * (self.width * depth)
                    for load in range(0, steps.size, self.isa.steps_per_load):
                        count = min(self.isa.steps_per_load, steps.size - load)
                        activations = run + step * depth + load * depth
                        multiply(activations, packed + load * self.width * depth, count)

    def _multiply(self, sums: list[Expr], pixels: Buffer, weights: Buffer, steps: int) -> None:
        """`steps` multiply-adds on every sum of the tile, from one load for each pixel."""
        isa, depth, columns = self.isa, self.product.depth, self.columns
        size, loaded = isa.lanes * depth, {}
        for step in range(steps):
            places = (weights + (step * columns + column) * size for column in range(columns))
            vectors = [place.load(size).to(self.product.weight) for place in places]
            for row in range(len(sums) // columns):
                if step == 0:  # Not before it is needed: LLVM keeps to this order.
                    loaded[row] = (pixels + row * self.runs.pixel_step).load(steps * depth)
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
        isa, depth, vectors = self.isa, self.product.depth, 2 * self.columns
        size = isa.lanes * depth // 2
        operands = [
            isa.paired(*((pixels + row * self.runs.pixel_step).load(steps * depth) for row in pair))
            for pair in pairs
        ]
        for step in range(steps):
            for column in range(vectors):
                vector = (weights + (step * vectors + column) * size).load(size)
                for index, activations in enumerate(operands):
                    place = index * vectors + column
                    sums[place] = isa.dot(sums[place], activations[step], vector)
