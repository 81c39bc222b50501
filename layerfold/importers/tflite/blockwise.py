"""Weights for floats that stay packed: those in blocks, and those of 4 bits."""

import math

import numpy as np

from layerfold.dialect import Value, require
from layerfold.dialect.types import FLOAT32
from layerfold.importers.blockwise import dequantized_blocks
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.flatbuffer import Blocks
from layerfold.importers.tflite.node import Node
from layerfold.importers.values import cast
from layerfold.support.integers import ceil_div


def packed_weights(node: Node, index: int) -> Value | None:
    """An input as the `blockwise_dequantize` of its codes, if it is such weights."""
    tensor, is_real = node.tensor(index), node.result_type.dtype == FLOAT32
    codes, blocks = tensor.data, tensor.blocks
    if codes is None or not codes.ndim or not codes.size or not is_real or codes.itemsize != 1:
        return None
    rows, depth = math.prod(codes.shape[:-1]), codes.shape[-1]
    if not blocks:
        is_by_row = len(tensor.scales) == 1 or (len(tensor.scales), tensor.axis) == (rows, 0)
        if tensor.bits != 4 or codes.ndim != 2 or not is_by_row or any(tensor.zero_points):
            return None
        blocks = Blocks(np.resize(np.array(tensor.scales, FLOAT32), rows), None, depth)
    require(blocks.size > 0, "its block size must be positive")
    shape, points = (*codes.shape[:-1], ceil_div(depth, blocks.size)), blocks.zero_points
    for role, given in ("scales", blocks.scales), ("zero points", points):
        count = math.prod(shape) if given is None else given.size
        require(count == math.prod(shape), f"its blocks need {shape} {role}, but it has {count}")
    if points is not None:
        lowest = -(1 << tensor.bits - 1) * (codes.dtype.kind == "i")
        is_code = np.isin(points, np.arange(1 << tensor.bits) + lowest).all()
        supports(is_code, "with zero points that are not codes")
        points = points.astype(codes.dtype).reshape(shape)
    scales = cast(node.network.constant(blocks.scales.reshape(shape)), FLOAT32)
    return dequantized_blocks(scales, codes, points, tensor.bits, blocks.size)
