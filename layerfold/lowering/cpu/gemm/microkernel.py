"""The inner loops of every matrix product: a tile of accumulators, which stay in registers."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index
from layerfold.lowering.emit.loops import block_start, chunks, summing
from layerfold.lowering.kernels.factors import block_places, padded
from layerfold.lowering.kernels.isa import Product
from layerfold.numerics.packing import Packing
from layerfold.support.integers import ceil_div
from layerfold.support.memory import ALIGNMENT
from layerfold.support.signature import Array, DType

# How many bytes ahead a core that issues in order fetches weights.
_SOON = 384


@dataclass(frozen=True, kw_only=True)
class Segments:
    """What a pixel reads: a grid of `taps` segments of `length` elements, all `repeats` times."""

    length: int
    pixel_step: int
    taps: tuple[int, int] = (1, 1)
    tap_steps: tuple[int, int] = (0, 0)
    repeats: int = 1

    @property
    def count(self) -> int:
        return self.repeats * math.prod(self.taps)

    @contextmanager
    def each(self, pixel: Buffer, sums: list[Expr]) -> Iterator[tuple[Buffer, Index]]:
        """Sum over a pixel's segments: where each starts, and its number."""
        (down, across), (down_step, across_step) = self.taps, self.tap_steps
        with (
            summing(0, self.repeats, sums, down * across * self.length) as turn,
            summing(0, down, sums, across * self.length) as i,
            summing(0, across, sums, self.length) as j,
        ):
            yield pixel + i * down_step + j * across_step, (turn * down + i) * across + j


class Weights(NamedTuple):
    """A packed block. A tile that reads it may leave it `widened`, and fetch what lies `ahead`."""

    packed: Buffer
    widened: Buffer | None = None
    ahead: Buffer | None = None
    """A cache line in each step, from here on."""

    def load(self, first: Index, count: int, dtype: DType) -> Expr:
        vector = (self.packed + first).load(count).to(dtype)
        if self.widened:
            (self.widened + first).store(vector)
        return vector


@dataclass(frozen=True, kw_only=True)
class Microkernel:
    """For tiles of `nr` channels. Their accumulators are listed pixel by pixel."""

    isa: InstructionSet
    product: Product
    segments: Segments
    nr: int

    @property
    def vectors(self) -> int:
        return self.nr // self.isa.lanes

    @property
    def steps(self) -> int:
        """The multiply-adds that each accumulator takes for a segment."""
        return ceil_div(self.segments.length, self.product.depth)

    @property
    def block_size(self) -> int:
        """The packed weights of `nr` channels."""
        return self.segments.count * self.steps * self.nr * self.product.depth

    def pack(self, weights: Array, dtype: DType) -> Array:
        """`[channel, ...]` as `[block, segment, step, channel, depth]`, as a tile reads them."""
        depth, count = self.product.depth, self.segments.count
        shape = ceil_div(len(weights), self.nr), count, self.steps, self.nr, depth
        packed = np.zeros(shape, dtype)
        for index, block in enumerate(packed):
            rows = weights[cast(int, block_start(index, len(weights), self.nr)) :][: self.nr]
            whole = padded(rows.reshape(len(rows), count, -1), self.steps * depth, axis=2)
            block[:, :, : len(rows)] = whole.reshape(len(rows), count, -1, depth).transpose(
                1, 2, 0, 3
            )
        return packed

    def packing(self, channels: int, groups: int = 1) -> Packing:
        """Of `groups` results of `pack`, one after the other. The repeats are its terms."""
        depth, segments = self.product.depth, self.segments
        block, lane = block_places(channels // groups, self.nr)
        blocks = np.arange(groups)[:, None] * ceil_div(channels // groups, self.nr) + block
        segment, place = np.indices((segments.count, segments.length))
        columns = (segment * self.steps + place // depth) * self.nr * depth + place % depth
        return Packing(
            rows=(blocks * self.block_size + lane * depth).ravel(),
            columns=columns.reshape(segments.repeats, -1),
        )

    def by_pixel(self, sums: list[Expr]) -> list[list[Expr]]:
        return [sums[first : first + self.vectors] for first in range(0, len(sums), self.vectors)]

    def accumulate(self, sums: list[Expr], pixels: Buffer, block: Buffer | Weights) -> None:
        weights = block if isinstance(block, Weights) else Weights(block)
        if self.product.pixels == 1:
            return self._walk(sums, pixels, weights, partial(self._multiply, sums, weights))
        # An odd pixel is paired with itself.
        columns, rows = self.vectors, len(sums) // self.vectors
        pairs = [(row, min(row + 1, rows - 1)) for row in range(0, rows, 2)]
        places = [(a * columns + c, b * columns + c) for a, b in pairs for c in range(columns)]
        joint = [half for a, b in places for half in self.isa.paired(sums[a], sums[b])]
        self._walk(joint, pixels, weights, partial(self._multiply_pairs, joint, pairs, weights))
        for index, (a, b) in enumerate(places):
            sums[a], sums[b] = self.isa.paired(*joint[2 * index :][:2])
        return None

    def _walk(
        self,
        sums: list[Expr],
        pixels: Buffer,
        weights: Weights,
        multiply: Callable[[Buffer, Index, int], None],
    ) -> None:
        """Over the steps of each segment, as many at a time as one load of activations serves."""
        depth, ahead = self.product.depth, weights.ahead
        with self.segments.each(pixels, sums) as (segment, index):
            for steps in chunks(self.steps, self.isa.unroll):
                with steps.summing(sums, self.steps) as step:
                    first = (index * self.steps + step) * (self.nr * depth)
                    if self.isa.core.pipeline:  # It would stall on each line that it misses.
                        soon = weights.packed + first + _SOON // weights.packed.dtype.itemsize
                        soon.prefetch(steps.size * self.nr * depth, level=1)
                    if ahead:
                        line = ALIGNMENT // ahead.dtype.itemsize
                        for each in range(steps.size):
                            (ahead + (index * self.steps + step + each) * line).prefetch()
                    for load in range(0, steps.size, self.isa.steps_per_load):
                        count = min(self.isa.steps_per_load, steps.size - load)
                        activations = segment + step * depth + load * depth
                        multiply(activations, first + load * self.nr * depth, count)

    def _multiply(
        self, sums: list[Expr], weights: Weights, pixels: Buffer, first: Index, steps: int
    ) -> None:
        """`steps` multiply-adds on every accumulator of the tile, from one load for each pixel."""
        isa, depth, columns = self.isa, self.product.depth, self.vectors
        size, loaded = isa.lanes * depth, {}
        for step in range(steps):
            places = (first + (step * columns + column) * size for column in range(columns))
            vectors = [weights.load(place, size, self.product.weight) for place in places]
            for row in range(len(sums) // columns):
                if step == 0:  # Not before it is needed: LLVM keeps to this order.
                    loaded[row] = (pixels + row * self.segments.pixel_step).load(steps * depth)
                activations = isa.broadcast(loaded[row], step, depth)
                for index, vector in enumerate(vectors, row * columns):
                    sums[index] = isa.multiply_add(sums[index], activations, vector)

    def _multiply_pairs(
        self,
        sums: list[Expr],
        pairs: list[tuple[int, int]],
        weights: Weights,
        pixels: Buffer,
        first: Index,
        steps: int,
    ) -> None:
        isa, depth, vectors = self.isa, self.product.depth, 2 * self.vectors
        size = isa.lanes * depth // 2
        operands = [
            isa.paired(
                *((pixels + row * self.segments.pixel_step).load(steps * depth) for row in pair)
            )
            for pair in pairs
        ]
        for step in range(steps):
            for column in range(vectors):
                vector = (weights.packed + first + (step * vectors + column) * size).load(size)
                for index, activations in enumerate(operands):
                    place = index * vectors + column
                    sums[place] = isa.dot(sums[place], activations[step], vector)
