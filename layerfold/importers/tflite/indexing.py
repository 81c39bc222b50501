import numpy as np

from layerfold.dialect import (
    Cast,
    ElementwiseBinary,
    Gather,
    GatherNd,
    ScatterNd,
    Slice,
    Value,
    require,
)
from layerfold.dialect.types import BOOL, FLOAT32, INT16, INT32
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.node import Node, converts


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
    indices, table = _indices(node, 0), node.input(1)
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
    fields = {"function": function, "shape": node.integers(2, "shape"), "bounds": "strict"}
    return node.move(ScatterNd, node.input(0), updates, **fields)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> Value:
    """The start is moved so that the update fits."""
    x, update, start = node.input(0), node.input(1), node.input(2)
    require(update.rank == x.rank and start.shape == (x.rank,), "it needs a start for each axis")
    room = np.subtract(x.shape, update.shape)
    require(room.min(initial=0) >= 0, "the update is larger than the input")
    if not room.any():
        return update
    depth, dtype = int(np.flatnonzero(room)[-1]) + 1, start.type.dtype
    start = node.move(Slice, start, [0], [depth])
    offsets = np.moveaxis(np.indices(update.shape[:depth]), 0, -1)
    for operation, numbers in ("maximum", 0), ("minimum", room[:depth]), ("add", offsets):
        start = node.move(ElementwiseBinary, start, node.literal(numbers, dtype), operation)
    return node.move(ScatterNd, start, update, x, bounds="lenient")
