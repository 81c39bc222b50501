"""The GEMM kernel, for fully connected layers and for 1x1, dense and grouped convolutions.

an invocation for each tile of MR pixels by NR channels:
    for each tap of the window:          a pixel in the padding reads zeros
        for each step of its channels:   one load for each pixel; the weights are read in order
    bias, epilogue
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from layerfold.dialect import Convolution2d, FullyConnected, Op
from layerfold.dialect.types import INT8, INT16
from layerfold.lowering.emit.expressions import Expr, Index, as_index, constant, vector_of
from layerfold.lowering.emit.loops import block_start, summing
from layerfold.lowering.gpu.family import Family, is_within, or_else, tile_indices, words
from layerfold.lowering.gpu.isa import ShaderIsa, fma
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.gpu.shader import FAN_IN, MOST_TURNS, below, only_first, striding
from layerfold.lowering.gpu.tiling import Problem, Tile, choose_tile
from layerfold.lowering.gpu.words import UINT32, Words
from layerfold.lowering.kernels.epilogue import Accumulators, Epilogue
from layerfold.lowering.kernels.factors import (
    Factors,
    block_places,
    can_pack,
    centered_weights,
    channel_offsets,
    fits,
    in_blocks,
    padded,
    with_cuts,
)
from layerfold.lowering.kernels.isa import Product
from layerfold.lowering.scheduling import Choices
from layerfold.numerics.packing import Packing
from layerfold.support.dimensions import is_open, typical
from layerfold.support.integers import ceil_div, round_up
from layerfold.support.signature import Array, DType

Weighted = Convolution2d | FullyConnected
_Starts = Sequence[tuple[Words, Expr | None]]
# The bytes in the widest load.
_LOAD = 16


@dataclass(frozen=True, kw_only=True)
class GemmPlan:
    """A step takes `unit` channels of the input."""

    product: Product
    tile: Tile
    unit: int
    weight_dtype: DType
    has_offsets: bool
    """Whether weights of 9 bits give up an offset for each channel."""

    @property
    def team(self) -> int:
        return self.tile.team


def _groups(op: Weighted) -> int:
    return op.groups if isinstance(op, Convolution2d) else 1


def _extents(op: Weighted) -> tuple[int, int]:
    """The taps of its window, and the channels that each reads."""
    taps = math.prod(op.taps) if isinstance(op, Convolution2d) else 1
    return taps, op.input.shape[-1] // _groups(op)


def _problem(op: Weighted, isa: ShaderIsa) -> Problem:
    (taps, depth), product = _extents(op), isa.product_for(op)
    widest = _LOAD // product.activation.itemsize
    unit = next((n for n in (16, 8) if n <= widest and depth % n == 0), 4)
    return Problem(
        pixels=typical(op.places),
        channels=op.result.shape[-1] // _groups(op),
        groups=_groups(op),
        taps=taps,
        steps=ceil_div(depth, unit),
        unit=unit,
        product=product,
        can_split=depth % unit == 0,
    )


class Gemm(Family[Weighted, GemmPlan]):
    name = "gemm"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        if not isinstance(op, Weighted) or not can_pack(op):
            return False
        problem = _problem(op, isa)
        return problem.taps * problem.steps <= MOST_TURNS

    @classmethod
    def planned(cls, op: Weighted, isa: ShaderIsa, choices: Choices) -> GemmPlan:
        problem, is_narrow = _problem(op, isa), fits(centered_weights(op), INT8)
        # Layers that share weights all take the NR of the busiest, so that they pack them alike.
        users = (x for x in op.weights.users if isinstance(x, type(op)) and x.weights == op.weights)
        busiest = max((x for x in users if can_pack(x)), key=lambda user: typical(user.places))
        dtype = problem.product.weight
        problem = replace(problem, has_offsets=dtype == INT8 and not is_narrow)
        if busiest is not op:
            nr = choose_tile(replace(problem, pixels=typical(busiest.places)), Choices()).nr
            problem = replace(problem, fixed_nr=nr)
        tile = choose_tile(problem, choices)
        return GemmPlan(
            product=problem.product,
            tile=tile,
            unit=problem.unit,
            weight_dtype=(INT8 if is_narrow else INT16) if op.is_dynamic_range else dtype,
            has_offsets=problem.has_offsets,
        )

    def emit(self) -> None:
        op, plan, shader, tile = self.op, self.plan, self.shader, self.plan.tile
        self.factors, (self.taps, self.depth) = Factors(op, self.isa), _extents(op)
        self.stride = round_up(self.depth, plan.product.depth) * tile.nr
        epilogue = Epilogue(op, self.post_ops, tile.nr, groups := _groups(op))
        is_shared = len(op.weights.users) > 1 and self.isa.can_share_weights
        weights = words(shader.constant(*with_cuts(op, *self._packed()), is_shared))
        bias = shader.constant(padded(self.factors.bias, epilogue.reach))
        if plan.has_offsets:
            offsets = shader.constant(padded(channel_offsets(self._matrix), epilogue.reach))
        size = op.result.shape[-1] // groups
        blocks = ceil_div(size, tile.nr)
        with self._tasks(groups * blocks) as (pixels, block, member):
            group, own = unravelled(block, (groups, blocks)) if groups > 1 else (0, block)
            channel = block_start(own, size, tile.nr) + group * size
            rows = self._sums(pixels, group, member, weights + block * (self.taps * self.stride))
            with only_first(member):
                for pixel, row in zip(pixels, rows, strict=True):
                    vectors = []
                    for first, sums in zip(range(0, tile.nr, 4), row, strict=False):
                        if plan.has_offsets:
                            sums += row[-1].padded(4) * (offsets + channel + first).load(4)
                        vectors.append(sums + (bias + channel + first).load(4))
                    epilogue.store(channel, [Accumulators(pixel, vectors[: ceil_div(size, 4)])])

    @property
    def _matrix(self) -> Array:
        return self.factors.weights.reshape(len(self.factors.weights), -1)

    def _packed(self) -> tuple[Array, Packing]:
        """`[block, tap, step, channel, term]`, where a step has the terms of one multiply-add."""
        matrix, nr, terms = self._matrix, self.plan.tile.nr, self.plan.product.depth
        if self.plan.has_offsets:
            matrix = matrix - channel_offsets(matrix)[:, None]
        taps = matrix.astype(self.plan.weight_dtype).reshape(-1, self.taps, self.depth)
        groups = np.split(padded(taps, round_up(self.depth, terms), 2), _groups(self.op))
        blocks = np.concatenate([in_blocks(each, nr) for each in groups])
        packed = blocks.reshape(len(blocks), nr, -1, terms).swapaxes(1, 2)
        block, place = block_places(len(groups[0]), nr)
        firsts = np.arange(len(groups))[:, None] * (len(blocks) // len(groups))
        rows = (firsts + block) * (self.taps * self.stride) + place * terms
        k = np.arange(self.depth)
        columns = (
            np.arange(self.taps)[:, None] * self.stride + k // terms * (nr * terms) + k % terms
        )
        return packed, Packing(rows=rows.ravel(), columns=columns.reshape(1, -1))

    @contextmanager
    def _tasks(self, blocks: int) -> Iterator[tuple[list[Index], Index, Index]]:
        """Gives the pixels of a tile, its block of channels, and the member of its team."""
        tile, count = self.plan.tile, self.op.places
        tiles = ceil_div(count, tile.mr)
        if not tile.shares_weights:
            with self.shader.teams(tiles * blocks, tile.team) as (task, member):
                index, block = unravelled(task, (tiles, blocks))
                yield tile_indices(index, count, tile.mr), block, member
            return
        size = self.shader.size if is_open(tiles) else min(round_up(tiles, 32), self.shader.size)
        with self.shader.workgroups(ceil_div(tiles, size) * blocks, size) as (group, local):
            run, block = unravelled(group, (0, blocks))
            with below(index := local + run * size, tiles, size):
                yield tile_indices(index, count, tile.mr), block, 0

    def _sums(
        self, pixels: Sequence[Index], group: Index, member: Index, weights: Words
    ) -> list[list[Expr]]:
        """For each pixel, vectors of channels; then, for offsets, the sum of its inputs."""
        plan, nr, dtype = self.plan, self.plan.tile.nr, self.plan.product.accumulator
        is_dot = plan.product.depth > 1
        width = nr + plan.has_offsets if is_dot else nr // 4
        sums = [constant(0, dtype, None if is_dot else 4)] * (len(pixels) * width)
        step = self._dot_step if is_dot else self._float_step
        whole, rest = divmod(self.depth, plan.unit)
        with self._taps(pixels, sums) as (tap, cells):
            starts = [(words(self.x.at(cell) + group * self.depth), ok) for cell, ok in cells]
            weights += tap * self.stride

            def steps(first: Index, count: int) -> None:
                step(sums, [(x + first, ok) for x, ok in starts], weights + first * nr, count)

            if whole:
                with striding(member, whole, plan.tile.team, sums, plan.unit) as index:
                    steps(index * plan.unit, plan.unit)
            if rest:
                steps(whole * plan.unit, rest)
        rows = [sums[first : first + width] for first in range(0, len(sums), width)]
        if is_dot:
            rows = [[vector_of(row[i : i + 4]) for i in range(0, width, 4)] for row in rows]
        totals = iter(self.shader.across_team([x for row in rows for x in row], Expr.__add__))
        return [[next(totals) for _ in row] for row in rows]

    @contextmanager
    def _taps(
        self, pixels: Sequence[Index], sums: list[Expr]
    ) -> Iterator[tuple[Index, list[tuple[Index, Expr | None]]]]:
        """Gives the tap and, for each pixel, the cell that it reads and whether that is one."""
        op = self.op
        if not isinstance(op, Convolution2d) or all(axis.is_trivial for axis in op.window):
            yield 0, [(pixel, None) for pixel in pixels]
            return
        (down, across), corners = op.window, []
        for pixel in pixels:
            image, y, x = unravelled(pixel, op.result.shape[:3])
            top, left = y * down.stride - down.before, x * across.stride - across.before
            corners.append((top, left, (image * down.extent + top) * across.extent + left))
        terms = ceil_div(self.depth, self.plan.tile.team)
        with summing(0, self.taps, sums, terms, fan_in=FAN_IN) as tap:
            row, column = unravelled(tap, op.taps)
            row, column = row * down.dilation, column * across.dilation
            offset, cells = row * across.extent + column, list[tuple[Index, Expr | None]]()
            for top, left, corner in corners:
                places = (top + row, down), (left + column, across)
                tests = [is_within(place, axis) for place, axis in places if axis.is_padded]
                inside, cell = reduce(Expr.__and__, tests) if tests else None, corner + offset
                cells.append((or_else(inside, as_index(cell), 0), inside))
            yield tap, cells

    def _float_step(self, sums: list[Expr], starts: _Starts, weights: Words, count: int) -> None:
        nr, dtype = self.plan.tile.nr, self.plan.product.accumulator
        inputs = [[or_else(inside, x, 0) for x in start.vectors(count)] for start, inside in starts]
        for k in range(count):
            factors = [x[k // 4][[k % 4] * 4] for x in inputs]
            for column, each in enumerate((weights + k * nr).vectors(nr)):
                for row, factor in enumerate(factors):
                    place = row * nr // 4 + column
                    sums[place] = fma(sums[place], factor, each.to(dtype))

    def _dot_step(self, sums: list[Expr], starts: _Starts, weights: Words, count: int) -> None:
        nr, factors, every = self.plan.tile.nr, self.factors, 0x01010101
        flip, zero = 0x80 * every * factors.flips, factors.zero % 256 * every
        inputs = [[or_else(ok, x ^ flip, zero) for x in start.words(count)] for start, ok in starts]
        for k in range(0, count, 4):
            columns = (weights + k * nr).words(4 * nr)
            if self.plan.has_offsets:
                columns.append(constant(every >> 8 * max(k + 4 - count, 0), UINT32))
            for column, each in enumerate(columns):
                for row, codes in enumerate(inputs):
                    place, dtype = row * len(columns) + column, self.plan.product.activation
                    sums[place] = self.isa.dot(sums[place], codes[k // 4], each, dtype)
