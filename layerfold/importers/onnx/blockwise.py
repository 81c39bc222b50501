"""Weights that are quantized in blocks. Tensors of 4 bits can only be the initializers of these."""

import math

import numpy as np
from onnx import TensorProto

from layerfold.dialect import Value, constant_value, require
from layerfold.dialect.types import FLOAT32, INT8, UINT8
from layerfold.importers.blockwise import dequantized_blocks
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.tensors import NIBBLES, nibbles_of
from layerfold.importers.refusals import supports
from layerfold.importers.values import cast, plain, reshaped
from layerfold.numerics.codes import unpacked_codes
from layerfold.support.integers import ceil_div
from layerfold.support.signature import Array, Shape

# `accuracy_level` names the narrowest type that the input may be given.
_AS_INT8 = 4


def _nibbles(node: Node, index: int) -> Array | None:
    """An input of 4 bits, in bytes."""
    tensor = node.scope.values.get(node.proto.input[index]) if node.has(index) else None
    if not isinstance(tensor, TensorProto) or tensor.data_type not in NIBBLES:
        return None
    return nibbles_of(tensor, node.scope.shared.source.path)


def _sized(x: Value, shape: Shape, role: str) -> Value:
    """A constant stays one, so that a `.lfm` finds it among the packed weights."""
    count = math.prod(shape)
    require(x.type.size == count, f"its {role} need {count} elements, as {shape}, not {x.type}")
    if x.shape == shape or (known := constant_value(x)) is None:
        return reshaped(x, shape)
    return x.network.constant(known.reshape(shape))


def _unpacked_points(node: Node, index: int, shape: Shape, bits: int) -> Value:
    """Zero points that are packed as the codes are."""
    packed = *shape[:-1], ceil_div(shape[-1] * bits, 8)
    points = node.evaluator.array(
        _sized(plain(node.stored(index)), packed, "zero points"), "zero points"
    )
    return node.network.constant(unpacked_codes(points, bits)[..., : shape[-1]])


def _layout(node: Node) -> tuple[int, int]:
    bits, size = node.attribute("bits", 4), node.attribute("block_size", 128)
    supports(bits in (2, 4, 8), f"with {bits} bits")
    require(size > 0, "its block_size must be positive")
    return bits, size


@converts("com.microsoft.MatMulNBits")
def matmul(node: Node) -> Value:
    node.refuse_others(6, "K", "N", "bits", "block_size", "accuracy_level")
    x, (bits, size), depth = node.input(0), _layout(node), node.attribute("K", 0)
    shape = node.attribute("N", 0), ceil_div(depth, size)
    x = node.network.respelled(x, (*x.shape[:-1], depth))
    require(x.shape[-1:] == (depth,), f"its weights need an input of [..., {depth}], not {x.type}")
    if node.has(4):
        is_in_order = np.array_equal(node.constant(4, "g_idx")[:depth], np.arange(depth) // size)
        supports(is_in_order, "with a g_idx that reorders its blocks")
    codes = plain(node.stored(1))
    if codes.shape[:1] != shape[:1] or codes.type.size * 8 != math.prod(shape) * size * bits:
        codes = _sized(codes, (shape[0], shape[1] * size * bits // 8), "weights")
    codes = reshaped(codes, (shape[0], codes.type.size // shape[0]))
    scales, points = cast(_sized(node.stored(2), shape, "scales"), FLOAT32), None
    if node.has(3) and node.stored(3).type.is_float:
        points = cast(_sized(node.stored(3), shape, "zero points"), FLOAT32)
    elif node.has(3):
        points = _unpacked_points(node, 3, shape, bits)
    rounds = node.attribute("accuracy_level") == _AS_INT8
    fields = codes, scales, points, node.optional(5), bits, size, rounds
    return node.network.blockwise_fully_connected(x, *fields)


def _along(
    scales: Value, codes: Array, points: Array | None, bits: int, axis: int, size: int
) -> Value:
    network, order = scales.network, (*range(axis), *range(axis + 1, codes.ndim), axis)
    shape = (*codes.shape[:axis], ceil_div(codes.shape[axis], size), *codes.shape[axis + 1 :])
    require(scales.shape == shape, f"its scales need the shape {shape}, not {scales.shape}")
    if points is not None:
        require(
            points.shape == shape, f"its zero points need the shape {shape}, not {points.shape}"
        )
        points = points.transpose(order)
    if axis == codes.ndim - 1:
        return dequantized_blocks(scales, codes, points, bits, size)
    y = dequantized_blocks(
        network.transpose(scales, order), codes.transpose(order), points, bits, size
    )
    return network.permute(y, order)


def dequantized_weights(node: Node) -> Value | None:
    """Of a DequantizeLinear, if its input is known and has 4 bits, or 8 in blocks."""
    size, bits = node.attribute("block_size", 0), 4
    if (codes := _nibbles(node, 0)) is not None:
        points = _nibbles(node, 2)
        require(not node.has(2) or points is not None, "its zero points must have 4 bits too")
    elif (
        size
        and node.is_known(0)
        and node.is_known(2)
        and node.stored(0).type.dtype in (INT8, UINT8)
    ):
        codes, bits = node.constant(0, "weights"), 8
        points = node.constant(2, "zero points") if node.has(2) else None
    else:
        return None
    require(points is None or points.dtype == codes.dtype, "its zero points need its input's type")
    scales, given = node.input(1), codes.shape
    if size:
        axis = _axis(node, "axis", codes)
        return _along(scales, codes, points, bits, axis, size)
    # With a scale for the whole tensor or for each slice, a block is a whole row.
    codes = codes.reshape(given or (1,))
    own = _axis(node, "axis", codes) if scales.type.size > 1 else None
    codes = codes[..., None] if codes.ndim == 1 and own == 0 else codes
    axis = 0 if own == codes.ndim - 1 else codes.ndim - 1
    single = tuple(n if each == own else 1 for each, n in enumerate(codes.shape))
    shape = tuple(1 if each == axis else n for each, n in enumerate(codes.shape))
    scales = node.network.broadcast_to(_sized(scales, single, "scales"), shape)
    if points is not None:
        require(points.size == math.prod(single), "it needs a zero point for each scale")
        points = np.broadcast_to(points.reshape(single), shape)
    return reshaped(_along(scales, codes, points, bits, axis, codes.shape[axis]), given)


def _axis(node: Node, name: str, data: Array) -> int:
    axis = int(node.attribute(name, 1))
    require(-data.ndim <= axis < data.ndim, f"there is no axis {axis} in the shape {data.shape}")
    return axis % data.ndim


@converts("com.microsoft.GatherBlockQuantized", typed=True)
def gather(node: Node) -> Value:
    """An index out of range gives zeros."""
    node.refuse_others(4, "bits", "block_size", "gather_axis", "quantize_axis")
    (bits, size), scales = _layout(node), node.input(2)
    if (codes := _nibbles(node, 0)) is not None:
        table = _along(
            scales, codes, _nibbles(node, 3), 4, _axis(node, "quantize_axis", codes), size
        )
    else:
        packed = plain(node.stored(0))
        is_last = packed.type.normalize(node.attribute("quantize_axis", 1)) == packed.rank - 1
        supports(is_last, "with bytes that are not in blocks along the last axis")
        points = _unpacked_points(node, 3, scales.shape, bits) if node.has(3) else None
        table = node.network.blockwise_dequantize(packed, scales, points, bits, size)
    y = node.network.gather(table, node.input(1), node.attribute("gather_axis", 0), 0, "lenient")
    return node.scope.rounded(y, node.stored(2).type.dtype)
