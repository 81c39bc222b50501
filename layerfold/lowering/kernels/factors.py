"""A layer's activations, weights and bias, in the form that an instruction set multiplies."""

from dataclasses import replace

import numpy as np

from layerfold.dialect import MultiplyAccumulate, Op, Slice, constant_value
from layerfold.dialect.types import INT16, UINT8
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.loops import block_start
from layerfold.lowering.emit.quantization import ROUNDER_BITS
from layerfold.lowering.kernels.isa import VectorIsa
from layerfold.numerics.packing import Packing
from layerfold.numerics.quantization import fits_accumulator
from layerfold.support.dimensions import is_open
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array, DType, is_float

LEAST_SHARED_TABLE = 1 << 20
"""The bytes from which an embedding reads a product's packed weights, if they are its table."""


class Factors:
    """Activations keep their zero point, which is folded into the bias:

        sum((x - zero) * w) + bias  =  sum(x * w) + (bias - zero * sum(w))

    Where the instruction needs the other signedness, flipping a code's top bit moves it by 128,
    and `zero` moves with it. That costs one operation for each vector loaded, so tensors keep the
    types that the network gives them.
    """

    def __init__(self, op: MultiplyAccumulate, isa: VectorIsa) -> None:
        source = op.input.type
        self.isa = isa
        self.product = isa.product_for(op)
        wanted = self.product.activation
        self.flips = wanted.itemsize == 1 and wanted != source.dtype
        moved = int(np.iinfo(wanted).min) - source.limits[0] if self.flips else 0
        self.zero = source.zero_point + moved
        """The activation that means zero."""
        self.weights = centered_weights(op)
        """Less their zero point, with the output channels first."""
        bias = np.zeros(len(self.weights), int) if adds_bias_last(op) else bias_of(op)
        if source.quantization:
            bias = bias - self.zero * self.weights.reshape(len(self.weights), -1).sum(
                axis=1, dtype=np.int64
            )
        if starts_at_rounder(op, isa):
            bias = bias + ROUNDER_BITS
        self.bias = np.asarray(bias).astype(self.product.accumulator)
        """Where the accumulators start."""

    def activations(self, codes: Expr) -> Expr:
        return (codes ^ 0x80 if self.flips else codes).to(self.product.activation)


def centered_weights(op: MultiplyAccumulate) -> Array:
    """Less their zero point, with the output channels first. Without one, they are not copied."""
    weights, type = np.asarray(constant_value(op.weights)), op.weights.type
    if type.zero_points.any() or type.dtype == UINT8:
        weights = weights - type.zero_points.astype(INT16)
    return np.moveaxis(weights, op.channel_axis, 0)


def largest_sums(op: MultiplyAccumulate) -> Array:
    """For each channel of a quantized layer, how far from 0 its sum can be, with the bias."""
    rows = centered_weights(op).reshape(op.result.shape[-1], -1)
    above, below = (side(rows, 0).sum(axis=1, dtype=np.int64) for side in (np.maximum, np.minimum))
    low, high = (each - op.input.type.zero_point for each in op.input.type.limits)
    ends = above * high + below * low, above * low + below * high
    return np.asarray(np.abs(np.stack(ends) + bias_of(op)).max(axis=0))


def starts_at_rounder(op: MultiplyAccumulate, isa: VectorIsa) -> bool:
    """Whether its sums include the bits of `ROUNDER`, and so are floats: that, plus themselves."""
    is_wanted = isa.converts_slowly and op.result.type.quantization and not adds_bias_last(op)
    return bool(is_wanted and largest_sums(op).max() < 2**22)


def is_shared(op: MultiplyAccumulate) -> bool:
    """Whether its packed weights may serve another layer too: one of its users, or a lookup."""
    return len(op.weights.users) > 1 or op.weights.type.bytes >= LEAST_SHARED_TABLE


def with_cuts(op: Op, packed: Array, packing: Packing | None) -> tuple[Array, Packing | None]:
    """Packed weights, with the channels that are sliced off the result as their cuts."""
    spans = (each.spans[-1] for each in op.result.users if isinstance(each, Slice))
    cuts = tuple(
        slice(x.start, x.start + x.length) for x in spans if x.step == 1 and not is_open(x)
    )
    return packed, packing and replace(packing, cuts=cuts)


def can_pack(op: MultiplyAccumulate) -> bool:
    """Kernels pack their weights and fold their bias at compile time, so both must be known."""
    is_known = all(constant_value(operand) is not None for operand in op.operands[1:])
    channels = op.input.shape[-1]
    if not is_known or is_open(channels) or INT16 in (op.input.type.dtype, op.result.type.dtype):
        return False
    return not op.result.type.quantization or fits_accumulator(op, with_bias=False)


def adds_bias_last(op: MultiplyAccumulate) -> bool:
    """Whether the epilogue adds the bias, which is in other units or would overflow the sums."""
    if op.result.type.quantization:
        return not fits_accumulator(op, with_bias=True)
    return op.is_dynamic_range


def bias_of(op: MultiplyAccumulate) -> Array:
    zeros = np.zeros(op.result.shape[-1], np.int32)
    return np.asarray(constant_value(op.bias)) if op.bias else zeros


def fits(values: Array, dtype: DType) -> bool:
    if is_float(dtype) or is_float(values.dtype):
        return is_float(dtype)
    return bool(np.iinfo(dtype).min <= values.min() and values.max() <= np.iinfo(dtype).max)


def padded(array: Array, size: int, axis: int = 0) -> Array:
    """`array`, with zeros after it until `axis` has at least `size` items."""
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, max(size - array.shape[axis], 0))
    return np.pad(array, padding)


def in_blocks(weights: Array, width: int) -> Array:
    """`[channels, ...]` as `[block, width, ...]`."""
    starts = [
        block_start(block, len(weights), width) for block in range(ceil_div(len(weights), width))
    ]
    return np.stack([padded(weights[start:][:width], width) for start in np.array(starts)])


def in_parts(weights: Array, dtype: DType) -> list[Array]:
    """Arrays that fit `dtype` and add up to `weights`, which can need 9 bits."""
    if fits(weights, dtype):
        return [weights]
    part = np.clip(weights, -128, 127)
    return [part, *in_parts(weights - part, dtype)]


def block_places(channels: int, width: int) -> tuple[Array, Array]:
    """For each channel, a block of `in_blocks` that has it, and its place there."""
    numbers = np.arange(channels)
    blocks = numbers // width
    return blocks, numbers - np.minimum(blocks * width, max(channels - width, 0))


def channel_offsets(weights: Array) -> Array:
    """What to take from each row of `weights` so that it fits int8."""
    return np.asarray(weights.min(axis=1), np.int32) + 128
