"""Operators that sort elements into groups."""

from collections.abc import Sequence

import numpy as np

from layerfold.dialect import Reduce, Span, Value, require
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.node import Node, converts, tensor_type
from layerfold.importers.values import along, cast, plain, reshaped

_FUNCTIONS = {
    "UNSORTED_SEGMENT_MAX": "maximum",
    "UNSORTED_SEGMENT_MIN": "minimum",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_SUM": "add",
}


def _column(x: Value) -> Value:
    return reshaped(x, (*x.shape, 1))


@converts("SEGMENT_SUM")
def segment_sum(node: Node) -> Value:
    x, ids = node.input(0), node.input(1)
    supports(not x.type.quantization, "with quantized tensors")
    if (known := node.known(1)) is not None:
        count = int(known.max(initial=-1)) + 1
    else:
        last = node.move(Reduce, node.network.pad(ids, [(1, 0)], -1.0), [0], False, "max")
        count = node.evaluator.defined(last + 1, "segments")
    shape = count, *x.shape[1:]
    return node.network.scatter_nd(_column(ids), x, function="add", shape=shape, bounds="strict")


@converts(*_FUNCTIONS)
def unsorted_segments(node: Node) -> Value:
    """What has a negative id goes to a first row, which is then dropped."""
    network, x, ids, count = node.network, node.input(0), node.input(1), node.size(2, "count")
    supports(not x.type.quantization, "with quantized tensors")
    function, dtype = _FUNCTIONS[node.operator.name], x.type.dtype
    supports(dtype in (FLOAT32, INT32), f"with {dtype} tensors")
    limits = np.finfo(dtype) if x.type.is_float else np.iinfo(dtype)
    neutral = {"add": 0, "mul": 1, "maximum": limits.min, "minimum": limits.max}[function]
    empty = network.broadcast_to(x.like(neutral), (count + 1, *x.shape[ids.rank :]))
    rows = _column(network.elementwise_binary(ids, ids.like(-1), "maximum") + 1)
    return along(network.scatter_nd(rows, x, empty, function, bounds="strict"), 0, Span(1, count))


@converts("BUCKETIZE")
def bucketize(node: Node) -> Value:
    """NaN is below no boundary, and so goes to the last bucket."""
    network, boundaries = node.network, node.literal(node.option("Boundaries", []), FLOAT32)
    is_below = network.comparison(_column(cast(node.input(0), FLOAT32)), boundaries, "less")
    return boundaries.type.size - network.reduce(cast(is_below, INT32), [-1])


@converts("UNIQUE")
def unique(node: Node) -> Sequence[Value]:
    """The distinct elements as they first appear, and each element's place among those."""
    network, x = node.network, plain(node.input(0))
    require(x.rank == 1 and len(node.operator.outputs) == 2, "it needs a vector, and 2 outputs")
    places = node.counting(x.shape[0], INT32)
    firsts = network.select(network.comparison(_column(x), x, "equal"), places, _column(places))
    first = network.reduce(firsts, [1], False, "min")
    is_new = network.comparison(first, places, "equal")
    ranks = network.cumulative_sum(cast(is_new, INT32), exclusive=True)
    values = network.gather(x, node.evaluator.true_places(is_new), bounds="lenient")
    indices = network.gather(ranks, first, bounds="lenient")
    return values, cast(indices, tensor_type(node.operator.outputs[1]).dtype)


@converts("HASHTABLE_LOOKUP")
def hashtable_lookup(node: Node) -> Sequence[Value]:
    """The row of each key, or zeros; and whether it was found."""
    network, (wanted, keys, rows) = node.network, (plain(node.input(i)) for i in range(3))
    require(wanted.rank == keys.rank == 1 and rows.shape[:1] == keys.shape, "it needs a row a key")
    places, missing = node.counting(keys.shape[0], INT32), node.literal([keys.shape[0]], INT32)
    matches = network.select(network.comparison(_column(wanted), keys, "equal"), places, missing)
    found = network.reduce(matches, [1], False, "min")
    is_found = network.comparison(found, missing, "less")
    return network.gather(rows, found, bounds="lenient"), cast(is_found, np.uint8)
