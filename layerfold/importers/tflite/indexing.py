import math

import numpy as np
from numpy.typing import DTypeLike

from layerfold.dialect import (
    BlockwiseDequantize,
    BroadcastTo,
    Cast,
    ElementwiseBinary,
    Gather,
    GatherNd,
    Reshape,
    ScatterNd,
    Slice,
    Stack,
    Value,
    require,
)
from layerfold.dialect.types import BOOL, FLOAT32, INT16, INT32, INT64
from layerfold.importers.blockwise import gathered_blocks
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.blockwise import packed_weights
from layerfold.importers.tflite.node import Node, converts
from layerfold.importers.values import by_channel, plain, reshaped
from layerfold.support.dimensions import greatest, is_at_least, is_open
from layerfold.support.signature import Shape


def _indices(node: Node, index: int) -> Value:
    indices = node.input(index)
    return node.move(Cast, indices, dtype=INT32) if indices.type.dtype == INT16 else indices


@converts("GATHER")
def gather(node: Node) -> Value:
    indices, batch = _indices(node, 1), node.option("BatchDims")
    batch += indices.rank * (batch < 0)
    return node.move(Gather, node.input(0), indices, node.option("Axis"), batch, "strict")


@converts("GATHER_ND")
def gather_nd(node: Node) -> Value:
    return node.move(GatherNd, node.input(0), _indices(node, 1), "strict")


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> Value:
    """A quantized table stays so, and only the rows that are read become floats."""
    indices, packed = _indices(node, 0), packed_weights(node, 1)
    if packed and isinstance(packed.producer, BlockwiseDequantize) and packed.rank > 1:
        return gathered_blocks(packed.producer, indices, 0, "strict")
    table = node.input(1)
    if not table.type.quantization or not node.result_type.is_float:
        return node.move(Gather, table, indices, bounds="strict")
    supports(table.type.dtype.itemsize == 1, f"with a table of {table.type.dtype}")
    supports(not table.type.zero_points.any(), "with a zero point in its table")
    signed = node.move(Cast, table, dtype="int8")
    rows = node.move(Cast, node.move(Gather, signed, indices, bounds="strict"), dtype=FLOAT32)
    scales = node.literal(table.type.scales, FLOAT32)
    if table.type.axis == 0:  # The table's own gather checks these indices.
        scales = node.move(Gather, scales, indices, bounds="lenient")
    return node.move(ElementwiseBinary, rows, scales, "mul")


@converts("SCATTER_ND")
def scatter_nd(node: Node) -> Value:
    """LiteRT adds up the stored numbers, whatever their quantization."""
    updates = node.input(1)
    updates = node.move(Cast, updates) if updates.type.quantization else updates
    function = "maximum" if updates.type.dtype == BOOL else "add"
    fields = {"function": function, "shape": node.sizes(2, "shape"), "bounds": "strict"}
    return node.move(ScatterNd, node.input(0), updates, **fields)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> Value:
    """The start is moved so that the update fits."""
    x, update, start = node.input(0), node.input(1), node.input(2)
    require(update.rank == x.rank and start.shape == (x.rank,), "it needs a start for each axis")
    room = [size - part for size, part in zip(x.shape, update.shape, strict=True)]
    require(not any(is_at_least(-1, each) for each in room), "the update is larger than the input")
    if not any(room):
        return update
    depth, dtype = max(axis for axis, each in enumerate(room) if each) + 1, start.type.dtype
    start = node.move(Slice, start, [0], [depth])
    for operation, numbers in ("maximum", 0), ("minimum", room[:depth]):
        start = node.move(ElementwiseBinary, start, node.literal(numbers, dtype), operation)
    places = node.move(ElementwiseBinary, start, _grid(node, update.shape[:depth], dtype), "add")
    # Open sizes may leave no room, and then the places are out of range.
    bounds = "strict" if is_open(room) else "lenient"
    return node.move(ScatterNd, places, update, x, bounds=bounds)


def _grid(node: Node, shape: Shape, dtype: DTypeLike) -> Value:
    """The subscripts of each place in `shape`, along a further axis."""
    if not is_open(shape):
        return node.literal(np.moveaxis(np.indices(shape), 0, -1), dtype)
    axes = (by_channel(node.counting(n, dtype), len(shape), axis) for axis, n in enumerate(shape))
    return node.move(Stack, [node.move(BroadcastTo, each, shape) for each in axes], len(shape))


@converts("WHERE")
def where(node: Node) -> Value:
    """A row of subscripts for each element that is not 0."""
    x = node.input(0)
    require(x.rank, "its input needs an axis")
    mask = x if x.type.dtype == BOOL else node.move(Cast, plain(x), dtype=BOOL)
    places = node.evaluator.true_places(mask)
    rows = node.move(Reshape, places, (*places.shape, 1))
    if x.rank > 1:
        strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
        for operation, sizes in ("div", strides), ("floor_mod", x.shape):
            divisors = node.literal([greatest(size, 1) for size in sizes], INT64)
            rows = node.move(ElementwiseBinary, rows, divisors, operation)
    return rows


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> Value:
    indices, shape = node.input(0), node.sizes(1, "shape")
    indices = indices if indices.rank == 2 else reshaped(indices, (indices.type.size, 1))
    values = node.move(BroadcastTo, plain(node.input(2)), indices.shape[:1])
    default = node.move(BroadcastTo, reshaped(plain(node.input(3)), ()), shape)
    return node.move(ScatterNd, indices, values, default, bounds="strict")


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Value:
    network, x, lengths = node.network, node.input(0), node.input(1)
    order = [x.type.normalize(node.option(name)) for name in ("BatchDim", "SeqDim")]
    require(order[0] != order[1] and lengths.rank == 1, "it needs two axes, and a row of lengths")
    steps, lengths = node.counting(x.shape[order[1]], lengths.type.dtype), by_channel(lengths, 2, 0)
    places = network.select(network.comparison(steps, lengths, "less"), lengths - 1 - steps, steps)
    order += [axis for axis in range(x.rank) if axis not in order]
    return network.permute(network.gather(network.transpose(x, order), places, 1, 1), order)
