"""From a tile's accumulators to memory: scales, requantization and, on codes, clamps and an add."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from layerfold.dialect import BatchMatMul, MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, Index
from layerfold.lowering.emit.quantization import ROUNDER, centered, clamp, real_sum
from layerfold.lowering.kernels.factors import (
    adds_bias_last,
    bias_of,
    largest_sums,
    padded,
    starts_at_rounder,
)
from layerfold.lowering.kernels.followers import Bounds
from layerfold.lowering.kernels.post_ops import PostOps
from layerfold.numerics.elementwise import sum_multipliers
from layerfold.numerics.quantization import accumulator_scales


class Accumulators(NamedTuple):
    """Vectors of neighbouring channels of one pixel."""

    pixel: Index
    vectors: Sequence[Expr]


class _Vector(NamedTuple):
    """`used` lanes of `sums` are for `pixel`, the tile's `row`, from `channel` on."""

    sums: Expr
    row: int
    pixel: Index
    channel: Index
    used: int
    scales: Callable[[], Expr]


class Epilogue:
    """Writes a product's result, `width` channels of one of `groups` at a time."""

    def __init__(
        self, op: MultiplyAccumulate | BatchMatMul, post_ops: PostOps, width: int, groups: int = 1
    ) -> None:
        self._isa, self._post_ops, self._fusion = post_ops.isa, post_ops, post_ops.fusion
        dispatch = post_ops.dispatch
        self._accumulated, self._channels = op.result.type, op.result.shape[-1] // groups
        self.reach = width = op.result.shape[-1] + max(width - self._channels, 0)
        """How many channels the vectors cover, with the spare lanes of the last."""
        if self._accumulated.quantization:
            scales = np.broadcast_to(accumulator_scales(op), op.result.shape[-1])
            self._scales = dispatch.constant(padded(scales, width))
            self._bias = None
            if isinstance(op, MultiplyAccumulate) and adds_bias_last(op):
                self._bias = dispatch.constant(padded(bias_of(op), width))
            self._may_overflow = scales.max() > (0.25 if self._bias else 0.5)
            self._has_rounder = self._is_small = False
            if isinstance(op, MultiplyAccumulate) and self._isa.converts_slowly:
                self._has_rounder = starts_at_rounder(op, self._isa)
                self._is_small = self._may_overflow or (largest_sums(op) * scales).max() < 32_000
        # Float inputs meet the codes of 8-bit weights, whose scale therefore precedes the bias.
        self._affine: list[Buffer] = []
        if isinstance(op, MultiplyAccumulate) and op.is_dynamic_range:
            for each in np.broadcast_arrays(op.weights.type.scales.ravel(), bias_of(op)):
                self._affine.append(dispatch.constant(padded(each.astype(FLOAT32), width)))

    def store(self, channel: Index, tile: Sequence[Accumulators]) -> None:
        """Lanes past the last channel are dropped; only a tile that has a whole group has any."""
        lanes, vectors = self._isa.lanes, []

        def scales(first: int) -> Expr:
            return (self._scales + (channel + first)).load(lanes)

        # LLVM cannot know that the stores leave them alone.
        kept = scales if self._isa.reads_memory else cache(scales)
        for row, (pixel, each) in enumerate(tile):
            for column, sums in enumerate(each):
                first = column * lanes
                used = min(lanes, self._channels - first)
                vectors.append(
                    _Vector(sums, row, pixel, channel + first, used, partial(kept, first))
                )
        if not self._accumulated.quantization:
            for vector in vectors:
                self._post_ops.store(self._real(vector), vector.pixel, vector.channel, vector.used)
            return
        for start in range(0, len(vectors), self._isa.narrowed_at_once):
            group = vectors[start : start + self._isa.narrowed_at_once]
            codes, lane = self._codes(group), 0
            for _, neighbours in groupby(group, lambda vector: vector.row):
                part = list(neighbours)
                count = sum(each.used for each in part)
                (self._post_ops.target.at(part[0].pixel) + part[0].channel).store(
                    codes[lane : lane + count]
                )
                lane += lanes * len(part)

    def _real(self, vector: _Vector) -> Expr:
        sums = vector.sums
        if vector.used < len(sums) and sums.dtype.kind == "f":
            sums = self._isa.settled(sums)
        if not self._affine:
            return sums
        scale, bias = ((each + vector.channel).load(len(sums)) for each in self._affine)
        return sums * scale + bias

    def _scaled(self, vector: _Vector) -> Expr:
        """Steps of the accumulated type from its zero point, not yet rounded."""
        isa, fusion = self._isa, self._fusion
        if self._bias:
            total = real_sum(vector.sums, (self._bias + vector.channel).load(isa.lanes))
        elif self._has_rounder:
            total = vector.sums.view(FLOAT32) - ROUNDER
        else:
            total = vector.sums.to(FLOAT32)
        scaled = total * vector.scales()
        low, high = _within(fusion.bounds, self._accumulated)
        if fusion.add or self._may_overflow:
            zero = self._accumulated.zero_point
            scaled = isa.clamp(scaled, low - zero, high - zero)
        return scaled

    def _steps(self, vector: _Vector) -> Expr:
        """Steps of the result's type from its zero point, not yet clamped."""
        isa, fusion = self._isa, self._fusion
        steps = isa.round(self._scaled(vector))
        if not fusion.add or not fusion.residual:
            return steps
        codes = self._post_ops.load(
            fusion.residual, vector.pixel, vector.channel, vector.used, isa.lanes
        )
        other = centered(codes, fusion.residual.type)
        terms = (other, steps) if fusion.add.left == fusion.residual else (steps, other)
        return isa.code_sum(sum_multipliers(fusion.add), *terms)

    def _codes(self, vectors: Sequence[_Vector]) -> Expr:
        fusion = self._fusion
        type = fusion.add.result.type if fusion.add else self._accumulated
        bounds = fusion.bounds_after_add if fusion.add else fusion.bounds
        if self._is_small and not fusion.add:
            codes = self._isa.narrow_small(list(map(self._scaled, vectors)), type)
        else:
            codes = self._isa.narrow(list(map(self._steps, vectors)), type)
        codes = clamp(codes, *_within(bounds, type))
        for op in fusion.rest:
            codes = self._post_ops.apply(op, codes)
        return codes


def _within(bounds: Bounds, type: TensorType) -> tuple[int, int]:
    return int(max(bounds[0], type.limits[0])), int(min(bounds[1], type.limits[1]))
