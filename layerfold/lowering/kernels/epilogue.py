"""From a tile's sums to memory: requantization, clamps and the residual add."""

from collections.abc import Sequence
from typing import NamedTuple

from layerfold.dialect import MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT32
from layerfold.lowering.expressions import Expr, Index, concatenate
from layerfold.lowering.kernels.dispatch import Buffer, Kernel
from layerfold.lowering.kernels.factors import padded
from layerfold.lowering.kernels.fusion import Bounds, Fusion
from layerfold.lowering.numerics import centered, clamp, weighted_sum
from layerfold.reference.elementwise import sum_multipliers
from layerfold.reference.numerics import accumulator_scales


class Sums(NamedTuple):
    """Vectors of neighbouring channels of one pixel."""

    pixel: Index
    vectors: Sequence[Expr]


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

    def store(self, channel: Index, tile: Sequence[Sums]) -> None:
        """Lanes past the last channel are dropped; they occur only if `channel` is 0."""
        lanes = self._isa.lanes
        places = [
            (pixel * self._channels + channel + first, first, min(lanes, self._channels - first))
            for pixel, vectors in tile
            for first in range(0, len(vectors) * lanes, lanes)
        ]
        vectors = [vector for sums in tile for vector in sums.vectors]
        if not self._type.quantization:
            for vector, (offset, _, count) in zip(vectors, places, strict=True):
                (self._result + offset).store(self._real(vector, offset, count)[:count])
            return
        steps = [
            self._steps(vector, self._scales + channel + first, offset, count)
            for vector, (offset, first, count) in zip(vectors, places, strict=True)
        ]
        # Narrowing costs least four vectors at a time, whichever pixels they belong to.
        narrowed = [self._codes(steps[start : start + 4]) for start in range(0, len(steps), 4)]
        columns = len(tile[0].vectors)
        count = min(columns * lanes, self._channels)
        for start in range(0, len(steps), columns):
            group, within = divmod(start, 4)
            codes = concatenate(narrowed[group : (start + columns + 3) // 4])
            (self._result + places[start][0]).store(codes[within * lanes : within * lanes + count])

    def _real(self, sums: Expr, offset: Index, count: int) -> Expr:
        real = self._isa.clamp(sums, *self._fusion.bounds)
        if not self._fusion.add:
            return real
        return self._isa.clamp(real + self._other(offset, count), *self._fusion.bounds_after_add)

    def _steps(self, sums: Expr, scales: Buffer, offset: Index, count: int) -> Expr:
        """Steps of the result's type from its zero point, not yet clamped."""
        isa, fusion = self._isa, self._fusion
        scaled = sums.to(FLOAT32) * scales.load(isa.lanes)
        low, high = _within(fusion.bounds, self._accumulated)
        if fusion.add or self._may_overflow:
            zero = self._accumulated.zero_point
            scaled = isa.clamp(scaled, low - zero, high - zero)
        steps = isa.round(scaled)
        if not fusion.add or not fusion.residual:
            return steps
        other = centered(self._other(offset, count), fusion.residual.type)
        terms = (other, steps) if fusion.add.left == fusion.residual else (steps, other)
        return weighted_sum(sum_multipliers(fusion.add), *terms)

    def _codes(self, steps: Sequence[Expr]) -> Expr:
        bounds = self._fusion.bounds_after_add if self._fusion.add else self._fusion.bounds
        return clamp(self._isa.narrow(steps, self._type), *_within(bounds, self._type))

    def _other(self, offset: Index, count: int) -> Expr:
        return (self._residual[0] + offset).load(count).widened(self._isa.lanes)


def _within(bounds: Bounds, type: TensorType) -> tuple[int, int]:
    return int(max(bounds[0], type.limits[0])), int(min(bounds[1], type.limits[1]))
