"""Rules that give a layer the type, the layout and the spelling that are lowered."""

from collections.abc import Sequence

import numpy as np

from layerfold.dialect import (
    Constant,
    Dequantize,
    FakeQuantization,
    Fill,
    Fused,
    NamedBinary,
    Op,
    Quantization,
    Reduction,
    ScatterNd,
    Spatial,
    TensorType,
    Value,
    Verbatim,
    rule,
)
from layerfold.dialect.types import FLOAT32, HALVES
from layerfold.numerics.quantization import filling
from layerfold.passes.layout import with_channels_last
from layerfold.support.dimensions import is_open


def to_real(x: Value) -> Value:
    return x.network.dequantize(x) if x.type.quantization else x


def from_real(x: Value, type: TensorType) -> Value:
    return x.network.quantize(x, result=type) if type.quantization else x


@rule
def nothing_as_constant(op: Op) -> list[Value] | None:
    """f(x) -> constant, when it has no elements."""
    types = [result.type for result in op.results]
    if isinstance(op, Constant) or any(type.size for type in types) or op.must_run:
        return None
    return [op.network.constant(np.empty(type.shape, type.dtype), result=type) for type in types]


@rule
def halves_through_float32(op: Op) -> list[Value] | None:
    """f(x: float16) -> cast(f(cast(x, float32)), float16), and so for bfloat16."""
    values, network = (*op.operands, *op.results), op.network
    if isinstance(op, Verbatim) or not any(value.type.dtype in HALVES for value in values):
        return None
    operands = [
        network.cast(x, dtype=FLOAT32) if x.type.dtype in HALVES else x for x in op.operands
    ]
    if isinstance(op, Dequantize) and op.input.type.is_float:
        results: Sequence[Value] = operands
    else:
        first = op.results[0].type.dtype
        results = network.rebuild(op, operands, dtype=FLOAT32 if first in HALVES else first).results
    pairs = zip(results, op.results, strict=True)
    return [y if y.type == old.type else network.cast(y, result=old.type) for y, old in pairs]


@rule
def image_channels_last(op: Spatial) -> Value | None:
    """f(x: NCHW) -> transpose(f(transpose(x): NHWC))."""
    return with_channels_last(op)


@rule
def named_binary_as_elementwise(op: NamedBinary) -> Value:
    """addition(x, y) -> elementwise_binary(x, y, add), and so on."""
    return op.network.elementwise_binary(op.left, op.right, op.kind, result=op.result.type)


@rule
def fused_as_its_layers(op: Fused) -> list[Value]:
    """fused(x) -> body(x). The lowerings find for themselves what they can fuse."""
    return op.network.inline(op.body, op.inputs)


@rule
def fill_as_broadcast(op: Fill) -> Value:
    """fill(v) -> broadcast_to(constant(v))."""
    network, type = op.network, op.result.type
    plain = network.broadcast_to(network.constant(filling(op.value, type)), op.shape)
    return network.cast(plain, result=type) if type.quantization else plain


@rule
def fake_quantization_as_quantize(op: FakeQuantization) -> Value:
    """fake_quantization(x) -> cast(quantize(x)), or dequantize(quantize(x))."""
    network, quantization = op.network, Quantization(op.scale, op.zero_point)
    codes = network.quantize(op.input, dtype="uint8", quantization=quantization)
    return network.dequantize(codes) if op.dequantize else network.cast(codes, dtype=FLOAT32)


@rule
def scatter_into_numbers(op: ScatterNd) -> Value | None:
    """scatter(codes) -> quantize(scatter(dequantize(codes))), and no input -> fill(0)."""
    network, type = op.network, op.result.type
    computes = type.quantization and op.function not in ("update", "maximum", "minimum")
    if op.input and not computes:
        return None if op.updates.type.size else op.input
    x = op.input or network.fill(op.shape, result=type)
    if not computes:
        return network.scatter_nd(op.indices, op.updates, x, op.function, bounds=op.bounds)
    real = network.scatter_nd(
        op.indices, to_real(op.updates), to_real(x), op.function, bounds=op.bounds
    )
    return from_real(real, type)


@rule
def open_reduction_in_floats(op: Reduction) -> Value | None:
    """reduce(codes) -> quantize(reduce(dequantize(codes))): a multiplier needs a fixed count."""
    if not op.result.type.quantization or not is_open(op.count):
        return None
    real = op.network.reduce(to_real(op.input), op.axes, op.keep_dims, op.kind)
    return from_real(real, op.result.type)


EVERY_LOWERING = (nothing_as_constant, halves_through_float32, image_channels_last)
"""What a user's lowering can count on too."""

RULES = (
    *EVERY_LOWERING,
    named_binary_as_elementwise,
    fused_as_its_layers,
    fill_as_broadcast,
    fake_quantization_as_quantize,
    scatter_into_numbers,
    open_reduction_in_floats,
)
