"""The depthwise kernel. An invocation has four channels of a few pixels in a row.

Neighbouring invocations have neighbouring channels. Each cell is loaded once for all the pixels
that read it. Codes are multiplied as floats, which is exact, and on a Mali much faster.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product

import numpy as np

from layerfold.dialect import DepthwiseConvolution2d, Op, Slide
from layerfold.dialect.types import FLOAT32, INT8, INT16
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant
from layerfold.lowering.emit.loops import block_start, summing, when
from layerfold.lowering.gpu.family import ENOUGH_INVOCATIONS, Family, is_within, or_else
from layerfold.lowering.gpu.isa import ShaderIsa, fma
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.gpu.shader import FAN_IN, MOST_TURNS
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.factors import (
    Factors,
    block_places,
    can_pack,
    fits,
    in_blocks,
    padded,
)
from layerfold.lowering.scheduling import Choices
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.signature import Array

# A larger window is a loop over its rows, and a wider one over its columns too.
_MOST_UNROLLED, _MOST_COLUMNS = 25, 9
_MOST_EXACT_TAPS = 2**24 // 255**2
# What a tile costs besides its loads, in those.
_OVERHEAD = 3


@dataclass(frozen=True, kw_only=True)
class DepthwisePlan:
    """A tile has so many `pixels`. A loop's body has `unrolled` taps, down and across."""

    pixels: int
    unrolled: tuple[int, int]


def _cells(axis: Slide, pixels: int, taps: int) -> dict[int, list[tuple[int, int]]]:
    """For each cell that so many pixels read, in order, each pixel and tap that reads it."""
    cells = defaultdict(list)
    for pixel, tap in product(range(pixels), range(taps)):
        cells[pixel * axis.stride + tap * axis.dilation].append((pixel, tap))
    return dict(sorted(cells.items()))


class Depthwise(Family[DepthwiseConvolution2d, DepthwisePlan]):
    name = "depthwise"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        if not isinstance(op, DepthwiseConvolution2d) or not can_pack(op):
            return False
        return op.multiplier == 1 and math.prod(op.taps) <= MOST_TURNS

    @classmethod
    def planned(cls, op: DepthwiseConvolution2d, isa: ShaderIsa, choices: Choices) -> DepthwisePlan:
        (rows, columns), (batch, height, width, channels) = op.taps, map(typical, op.result.shape)
        is_wide = columns > _MOST_COLUMNS
        unrolled = (
            1 if is_wide or rows * columns > _MOST_UNROLLED else rows,
            1 if is_wide else columns,
        )

        def cost(pixels: int) -> float:
            cells = unrolled[0] * len(_cells(op.window[1], pixels, unrolled[1]))
            own = cells + math.prod(unrolled) + pixels * (1 + rows * columns / 8) + _OVERHEAD
            tiles = batch * height * ceil_div(width, pixels) * ceil_div(channels, 4)
            return own * max(tiles, ENOUGH_INVOCATIONS)

        # A row of weights stays in registers beside the sums, and with more pixels a Mali spills.
        most = 2 if rows * columns > _MOST_UNROLLED or columns > 5 else 3 if columns > 3 else 4
        sizes = range(1, max(min(2 * most, width), 1) + 1)
        pixels = choices.pick("pixels", sorted(sizes, key=lambda n: (n > most, cost(n))))
        return DepthwisePlan(pixels=pixels, unrolled=unrolled)

    def emit(self) -> None:
        op, pixels = self.op, self.plan.pixels
        batch, height, width, channels = op.result.shape
        self.factors, epilogue = Factors(op, self.isa), Epilogue(op, self.post_ops, 4)
        self.dtype = self.factors.product.accumulator
        if op.input.type.quantization and math.prod(op.taps) <= _MOST_EXACT_TAPS:
            self.dtype = FLOAT32
        bias = self.shader.constant(padded(self.factors.bias, epilogue.reach))
        weights = self.shader.constant(*self._packed())
        counts = batch, height, ceil_div(width, pixels), ceil_div(channels, 4)
        with self.shader.each(math.prod(counts)) as index:
            image, row, tile, block = unravelled(index, counts)
            left = tile * pixels if is_open(width) else block_start(tile, width, pixels)
            channel = block_start(block, channels, 4)
            sums = self._sums(image, (row, left), channel, weights + block * 4)
            start = (bias + channel).load(4)
            for x, total in enumerate(sums):
                with _unless_past(left, x, width):
                    pixel = (image * height + row) * width + left + x
                    epilogue.store(channel, [Accumulators(pixel, [total.to(start.dtype) + start])])

    def _packed(self) -> tuple[Array, Packing]:
        """`[tap, block, 4]`."""
        weights = self.factors.weights
        if not self.op.weights.type.is_float:
            weights = weights.astype(INT8 if fits(weights, INT8) else INT16)
        blocks = in_blocks(weights.reshape(len(weights), -1), 4)
        block, place = block_places(len(weights), 4)
        columns = np.arange(blocks.shape[2])[None] * (4 * len(blocks))
        return blocks.transpose(2, 0, 1), Packing(rows=block * 4 + place, columns=columns)

    def _sums(
        self, image: Index, corner: Sequence[Index], channel: Index, weights: Buffer
    ) -> list[Expr]:
        op, plan, (down, across) = self.op, self.plan, self.op.window
        sums, used = [constant(0, self.dtype, 4)] * plan.pixels, min(op.image[3], 4)
        turns = [taps // unrolled for taps, unrolled in zip(op.taps, plan.unrolled, strict=True)]
        with summing(0, math.prod(turns), sums, math.prod(plan.unrolled), fan_in=FAN_IN) as turn:
            firsts = unravelled(turn, turns)
            rows, columns = (
                self._places(*each) for each in zip((0, 1), corner, firsts, strict=True)
            )
            stride = round_up(op.image[3], 4)
            weights += (firsts[0] * across.size + firsts[1]) * stride

            @cache
            def weight(row: int, column: int) -> Expr:
                return (weights + (row * across.size + column) * stride).load(4).to(self.dtype)

            for row, is_row, [(_, tap_row)] in rows:
                line = self.x.at((row + image * down.extent) * across.extent) + channel
                for column, is_column, readers in columns:
                    tests = [each for each in (is_row, is_column) if each is not None]
                    x = (line + column * self.x.step).load(used).padded(4).to(self.dtype)
                    x = or_else(
                        reduce(Expr.__and__, tests) if tests else None, x, self.factors.zero
                    )
                    for pixel, tap_column in readers:
                        sums[pixel] = fma(sums[pixel], x, weight(tap_row, tap_column))
        return sums

    def _places(
        self, side: int, first: Index, tap: Index
    ) -> list[tuple[Expr, Expr | None, list[tuple[int, int]]]]:
        """Along one axis: each cell, whether it is one if it may be padding, and its readers."""
        axis, taps = self.op.window[side], self.plan.unrolled[side]
        pixels = self.plan.pixels if side else 1
        start, found = first * axis.stride + tap * axis.dilation - axis.before, []
        for offset, readers in _cells(axis, pixels, taps).items():
            place, inside = start + offset, None
            last = (
                (axis.outputs - pixels) * axis.stride + (axis.size - taps) * axis.dilation + offset
            )
            if (
                is_open((last, axis.before))
                or offset < axis.before
                or last - axis.before >= axis.extent
            ):
                inside = is_within(place, axis)
            found.append((or_else(inside, as_index(place), 0), inside, readers))
        return found


def _unless_past(first: Index, offset: int, count: int) -> AbstractContextManager[None]:
    return when(as_index(first + offset) < count) if offset and is_open(count) else nullcontext()
