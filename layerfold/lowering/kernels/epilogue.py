"""From a tile's sums to memory: requantization, clamps and the residual add."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from layerfold.dialect import MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.dispatch import Buffer
from layerfold.lowering.expressions import Expr, Index
from layerfold.lowering.kernels.factors import bias_of, padded
from layerfold.lowering.kernels.fusion import Bounds, Fusion
from layerfold.lowering.kernels.kernel import Kernel
from layerfold.lowering.numerics import centered, clamp, weighted_sum
from layerfold.reference.elementwise import sum_multipliers
from layerfold.reference.numerics import accumulator_scales


class Sums(NamedTuple):
    """Vectors of neighbouring channels of one pixel."""

    pixel: Index
    vectors: Sequence[Expr]


class _Vector(NamedTuple):
    """`used` lanes of `sums` go to `offset`. They are from channel `first` of the tile's `row`."""

    sums: Expr
    row: int
    offset: Index
    first: int
    used: int


class Epilogue:
    """Writes a kernel's result, `width` channels of some pixels at a time."""

    def __init__(
        self,
        op: MultiplyAccumulate,
        fusion: Fusion,
        kernel: Kernel,
        residual: Sequence[Buffer],
        width: int,
    ) -> None:
        self._isa, self._fusion, self._residual = kernel.isa, fusion, residual
        self._accumulated, self._type = op.result.type, fusion.result.type
        self._channels = self._type.shape[-1]
        self._result = kernel.result(self._type.shape, self._type.dtype)
        if self._type.quantization:
            scales = accumulator_scales(op)
            self._scales = kernel.constant(padded(scales, width))
            self._may_overflow = scales.max() > 0.5
        # Float inputs meet the codes of 8-bit weights, whose scale therefore precedes the bias.
        self._affine: list[Buffer] = []
        if op.is_dynamic_range:
            for each in np.broadcast_arrays(op.weights.type.scales.ravel(), bias_of(op)):
                self._affine.append(kernel.constant(padded(each.astype(FLOAT32), width)))

    def store(self, channel: Index, tile: Sequence[Sums]) -> None:
        """Lanes past the last channel are dropped; they occur only if `channel` is 0."""
        lanes, vectors = self._isa.lanes, []
        for row, (pixel, each) in enumerate(tile):
            start = pixel * self._channels + channel
            for column, sums in enumerate(each):
                first = column * lanes
                used = min(lanes, self._channels - first)
                vectors.append(_Vector(sums, row, start + first, first, used))
        if not self._type.quantization:
            for vector in vectors:
                (self._result + vector.offset).store(self._real(vector, channel)[: vector.used])
            return
        # Narrowing costs least four vectors at a time, whichever pixels they belong to.
        for start in range(0, len(vectors), 4):
            group = vectors[start : start + 4]
            codes, lane = self._codes([self._steps(each, channel) for each in group]), 0
            for _, neighbours in groupby(group, lambda vector: vector.row):
                part = list(neighbours)
                count = sum(each.used for each in part)
                (self._result + part[0].offset).store(codes[lane : lane + count])
                lane += lanes * len(part)

    def _real(self, vector: _Vector, channel: Index) -> Expr:
        real = vector.sums
        if self._affine:
            scale, bias = ((each + channel + vector.first).load(len(real)) for each in self._affine)
            real = real * scale + bias
        real = self._isa.clamp(real, *self._fusion.bounds)
        if not self._fusion.add:
            return real
        return self._isa.clamp(real + self._other(vector), *self._fusion.bounds_after_add)

    def _steps(self, vector: _Vector, channel: Index) -> Expr:
        """Steps of the result's type from its zero point, not yet clamped."""
        isa, fusion = self._isa, self._fusion
        scaled = vector.sums.to(FLOAT32) * (self._scales + channel + vector.first).load(isa.lanes)
        low, high = _within(fusion.bounds, self._accumulated)
        if fusion.add or self._may_overflow:
            zero = self._accumulated.zero_point
            scaled = isa.clamp(scaled, low - zero, high - zero)
        steps = isa.round(scaled)
        if not fusion.add or not fusion.residual:
            return steps
        other = centered(self._other(vector), fusion.residual.type)
        terms = (other, steps) if fusion.add.left == fusion.residual else (steps, other)
        return weighted_sum(sum_multipliers(fusion.add), *terms)

    def _codes(self, steps: Sequence[Expr]) -> Expr:
        bounds = self._fusion.bounds_after_add if self._fusion.add else self._fusion.bounds
        return clamp(self._isa.narrow(steps, self._type), *_within(bounds, self._type))

    def _other(self, vector: _Vector) -> Expr:
        return (self._residual[0] + vector.offset).load(vector.used).widened(self._isa.lanes)


def _within(bounds: Bounds, type: TensorType) -> tuple[int, int]:
    return int(max(bounds[0], type.limits[0])), int(min(bounds[1], type.limits[1]))
