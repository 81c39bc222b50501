import math

from layerfold.dialect import Span, TensorType, Value, require
from layerfold.dialect.types import BOOL, INT64
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.onnx.window import explicit_padding, per_axis
from layerfold.importers.refusals import supports
from layerfold.importers.values import along, by_channel, cast, counting, reshaped
from layerfold.support.dimensions import is_open
from layerfold.support.signature import DType, Shape

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}


@converts("Gather")
def gather(node: Node) -> Value:
    x, indices = node.stored(0), node.input(1)
    x = x if x.type.is_float and node.is_known(0) else node.codes(0)  # A table stays narrow.
    size = x.shape[axis := node.axis(x)]
    if node.is_known(1) and indices.type.size == 1:
        index = node.constant(1, "index").item()
        require(
            is_open(size) or -size <= index < size, f"index {index} is outside an axis of {size}"
        )
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return reshaped(along(x, axis, Span(index + size if index < 0 else index, 1)), shape)
    return node.network.gather(x, indices, axis)


def _subscripts(node: Node, shape: Shape, axis: int, dtype: DType) -> Value:
    """For each place in `shape`, its own index along `axis`, with one more axis of size 1."""
    places = by_channel(counting(node.network, shape[axis], dtype), len(shape) + 1, axis)
    return node.network.broadcast_to(places, (*shape, 1))


def _places(node: Node, x: Value, indices: Value, axis: int) -> Value:
    """Whole subscripts, from those along one axis."""
    require(x.rank == indices.rank, f"the indices must have {x.rank} axes")
    shape = indices.shape
    columns = [_subscripts(node, shape, each, indices.type.dtype) for each in range(x.rank)]
    columns[axis] = reshaped(indices, (*shape, 1))
    return node.network.concat(columns, -1)


@converts("GatherElements")
def gather_elements(node: Node) -> Value:
    return node.network.gather_nd(x := node.codes(0), _places(node, x, node.input(1), node.axis(x)))


@converts("GatherND")
def gather_nd(node: Node) -> Value:
    x, indices, batch = node.codes(0), node.input(1), node.attribute("batch_dims")
    shape = indices.shape[:-1]
    columns = [_subscripts(node, shape, axis, indices.type.dtype) for axis in range(batch)]
    if not batch + indices.shape[-1]:
        return node.network.broadcast_to(x, shape + x.shape)
    return node.network.gather_nd(x, node.network.concat([*columns, indices], -1))


@converts("ScatterND", "ScatterElements")
def scatter(node: Node) -> Value:
    x, indices, updates = node.inputs
    reduction = node.attribute("reduction", "none")
    supports(reduction in _REDUCTIONS, f"with the reduction {reduction}")
    if node.operator == "ScatterElements":
        indices = _places(node, x, indices, node.axis(x))
    elif not indices.shape[-1]:  # Each update is of the whole tensor.
        first = node.full((*indices.shape[:-1], 1), 0, INT64)
        whole = reshaped(x, (1, *x.shape))
        return reshaped(
            node.network.scatter_nd(first, updates, whole, _REDUCTIONS[reduction]), x.shape
        )
    return node.network.scatter_nd(indices, updates, x, _REDUCTIONS[reduction])


@converts("TensorScatter")
def tensor_scatter(node: Node) -> Value:
    cache, update, network = node.input(0), node.input(1), node.network
    shape = update.shape[: (axis := node.axis(cache)) + 1]
    require(axis, "its axis cannot be that of the batch")
    rows = counting(network, shape[axis])
    rows = rows + by_channel(node.input(2), axis + 1, 0) if node.has(2) else rows
    if node.attribute("mode") == "circular":
        rows = network.elementwise_binary(rows, rows.like(cache.shape[axis]), "floor_mod")
    rows = network.broadcast_to(rows, shape)
    return network.scatter_nd(_places(node, rows, rows, axis), update, cache, bounds="strict")


@converts("ReverseSequence")
def reverse_sequence(node: Node) -> Value:
    x, lengths, network = node.codes(0), node.input(1), node.network
    batch, time = node.attribute("batch_axis"), node.attribute("time_axis")
    require({batch, time} == {0, 1}, "the batch and the time must be its first two axes")
    steps, lengths = counting(network, x.shape[time]), by_channel(lengths, 2, 0)
    sources = network.select(network.comparison(steps, lengths, "less"), lengths - 1 - steps, steps)
    order = batch, time, *range(2, x.rank)
    return network.transpose(network.gather(network.transpose(x, order), sources, 1, 1), order)


@converts("MaxUnpool")
def max_unpool(node: Node) -> Value:
    """As in ONNX Runtime and PyTorch, the indices are into the result, whatever its shape."""
    x, indices, kernel = node.input(0), node.input(1), node.attribute("kernel_shape")
    strides, padding = per_axis(node, "strides", len(kernel)), explicit_padding(node, len(kernel))
    axes = zip(x.shape[2:], strides, kernel, padding, strict=True)
    least = [*x.shape[:2], *((n - 1) * stride + k - sum(pair) for n, stride, k, pair in axes)]
    shape, count = node.sizes(2, "output shape") or least, x.type.size
    places, values = reshaped(indices, (count, 1)), reshaped(x, (count,))
    flat = node.network.scatter_nd(places, values, shape=(math.prod(shape),), bounds="strict")
    return reshaped(flat, shape)


@converts("OneHot")
def one_hot(node: Node) -> Value:
    indices, values, network = cast(node.input(0), INT64), node.input(2), node.network
    sizes, rank = node.evaluator.sizes, indices.rank + 1
    (depth,) = (
        sizes.defined(x, "depth") for x in sizes.elements(cast(node.input(1), INT64), "depth")
    )
    axis = TensorType([depth] + [1] * indices.rank).normalize(node.attribute("axis"))
    indices = reshaped(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = by_channel(counting(network, depth), rank, axis)
    hit, from_end = (
        network.comparison(indices, each, "equal") for each in (classes, classes - depth)
    )
    off, on = (along(values, 0, range(index, index + 1)) for index in (0, 1))
    return network.select(network.logical_binary(hit, from_end, "or"), on, off)


@converts("NonZero")
def non_zero(node: Node) -> Value:
    x = cast(node.input(0), BOOL)
    places = node.evaluator.sizes.true_places(x)
    rows = [places / math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
    rows[1:] = (
        row - above * size for row, above, size in zip(rows[1:], rows, x.shape[1:], strict=False)
    )
    return node.network.stack(rows or [places], 0)


@converts("Compress")
def compress(node: Node) -> Value:
    """A condition that is shorter than the axis leaves the rest out."""
    x, axis = node.codes(0), node.attribute("axis")
    x = reshaped(x, (x.type.size,)) if axis is None else x
    return node.network.gather(x, node.evaluator.sizes.true_places(node.input(1)), axis or 0)
