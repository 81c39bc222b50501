import math

import numpy as np

from layerfold.dialect import TensorType, Value, require
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.types import BOOL, INT32
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.values import plain, reshaped, resolved, squeezed, taken


@converts("Reshape")
def reshape(node: Node) -> Value:
    x, shape = node.codes(0), node.integers(1, "shape")
    if not node.attribute("allowzero"):
        require(all(shape[x.rank :]), f"{x.type} has no size for a 0 in {shape} to copy")
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return reshaped(x, resolved(shape, x.type.size))


@converts("Flatten")
def flatten(node: Node) -> Value:
    x, axis = node.codes(0), node.attribute("axis")
    require(abs(axis) <= x.rank, f"there is no axis {axis} in {x.type}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(node: Node) -> Value:
    return squeezed(node.codes(0), node.integers(1, "axes"))


@converts("Unsqueeze")
def unsqueeze(node: Node) -> Value:
    x, given = node.codes(0), node.integers(1, "axes")
    rank, sizes = x.rank + len(given), iter(x.shape)
    axes = TensorType([1] * rank).distinct_axes(given)
    require(len(axes) == len(given), "an axis is given twice")
    return reshaped(x, [1 if axis in axes else next(sizes) for axis in range(rank)])


@converts("Transpose")
def transpose(node: Node) -> Value:
    x = node.codes(0)
    return node.network.transpose(x, node.attribute("perm", range(x.rank)[::-1]))


@converts("Concat")
def concat(node: Node) -> Value:
    inputs = [node.codes(index) for index in range(len(node.proto.input))]
    # Exporters join an empty tensor of any rank to others.
    inputs = [x for x in inputs if x.type.size] or inputs
    alike = len({x.type.quantization for x in inputs}) == 1
    return node.network.concat(inputs if alike else [*map(plain, inputs)], node.axis(inputs[0]))


@converts("Expand")
def expand(node: Node) -> Value:
    x = node.codes(0)
    return node.network.broadcast_to(x, broadcast(x.shape, tuple(node.integers(1, "shape"))))


@converts("Tile")
def tile(node: Node) -> Value:
    return node.network.tile(node.codes(0), node.integers(1, "repeats"))


@converts("Pad")
def pad(node: Node) -> Value:
    """Negative pads cut cells off, before any are mirrored or repeated."""
    x, amounts, mode = node.input(0), node.integers(1, "pads"), node.attribute("mode")
    axes = list(map(x.type.normalize, node.integers(3, "axes") or range(x.rank)))
    require(len(amounts) == 2 * len(axes), f"it needs {2 * len(axes)} pads, not {len(amounts)}")
    given = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    cuts, pairs = pairs, [(max(a, 0), max(b, 0)) for a, b in pairs]
    x = _filled(node, x, pairs) if mode == "constant" else x
    x = taken(
        x, [range(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, cuts, strict=True)]
    )
    if mode == "constant":
        return x
    if mode == "reflect" and all(max(pair) < n for pair, n in zip(pairs, x.shape, strict=True)):
        return node.network.pad(x, pairs, mode="reflect")
    require(mode in ("edge", "reflect", "wrap"), f"there is no mode {mode!r}")
    x.type.with_shape(n + sum(pair) for n, pair in zip(x.shape, pairs, strict=True))
    for axis in (axis for axis, pair in enumerate(pairs) if any(pair)):
        sources = np.pad(np.arange(x.shape[axis]), pairs[axis], mode)
        x = node.network.gather(x, node.literal(sources, INT32), axis)
    return x


def _filled(node: Node, x: Value, pairs: list[tuple[int, int]]) -> Value:
    network = node.network
    if not node.has(2) or not node.stored(2).type.size:
        return network.pad(x, pairs)
    if node.is_known(2):
        value = node.constant(2, "value").item()
        if x.type.is_float or abs(value) <= 2**24:  # The attribute is a float32.
            return network.pad(x, pairs, float(value))
    inside = network.pad(node.full(x.shape, True, BOOL), pairs)
    return network.select(inside, network.pad(x, pairs), reshaped(node.input(2), ()))
