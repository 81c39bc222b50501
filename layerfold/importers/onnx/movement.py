import math

import numpy as np

from layerfold.dialect import Span, TensorType, Value, require
from layerfold.dialect.ops.elementwise import broadcast
from layerfold.dialect.types import BOOL, INT32
from layerfold.importers.onnx.elementwise import binary
from layerfold.importers.onnx.node import Node, converts
from layerfold.importers.sizes import Unknown
from layerfold.importers.values import counting, plain, reshaped, squeezed, taken
from layerfold.support.dimensions import greatest, is_open, least


@converts("Reshape")
def reshape(node: Node) -> Value:
    x, given = node.codes(0), node.elements(1, "shape")
    return reshaped(x, node.evaluator.sizes.reshaping(x, given, not node.attribute("allowzero")))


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
    x, given = node.codes(0), node.elements(1, "shape")
    own = ((1,) * len(given) + x.shape)[-len(given) :] if given else ()
    # A size from data may be 1, which leaves that axis as it is.
    pairs = zip(given, own, strict=True)
    shape = (_expanded(node, n, mine) if isinstance(n, Unknown) else n for n, mine in pairs)
    return node.network.broadcast_to(x, broadcast(x.shape, tuple(shape)))


def _expanded(node: Node, given: Unknown, own: int) -> int:
    number = given.value
    is_one = node.network.comparison(number, number.like(1), "equal")
    return node.evaluator.sizes.defined(
        node.network.select(is_one, number.like(own), number), "size"
    )


@converts("Tile")
def tile(node: Node) -> Value:
    return node.network.tile(node.codes(0), node.sizes(1, "repeats"))


@converts("Pad")
def pad(node: Node) -> Value:
    """Negative pads cut cells off, before any are mirrored or repeated."""
    x, mode = node.input(0), node.attribute("mode")
    amounts = [node.evaluator.sizes.signed(each, "pad") for each in node.elements(1, "pads")]
    axes = list(map(x.type.normalize, node.integers(3, "axes") or range(x.rank)))
    require(len(amounts) == 2 * len(axes), f"it needs {2 * len(axes)} pads, not {len(amounts)}")
    given = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    cuts, pairs = pairs, [(greatest(a, 0), greatest(b, 0)) for a, b in pairs]
    x = _filled(node, x, pairs) if mode == "constant" else x
    ends = zip(x.shape, ((least(a, 0), least(b, 0)) for a, b in cuts), strict=True)
    x = taken(x, [Span(-a, n + a + b) for n, (a, b) in ends])
    if mode == "constant":
        return x
    axes_with_sizes = zip(pairs, x.shape, strict=True)
    if mode == "reflect" and all(is_open((p, n)) or max(p) < n for p, n in axes_with_sizes):
        return node.network.pad(x, pairs, mode="reflect")
    require(mode in ("edge", "reflect", "wrap"), f"there is no mode {mode!r}")
    x.type.with_shape(n + sum(pair) for n, pair in zip(x.shape, pairs, strict=True))
    for axis in (axis for axis, pair in enumerate(pairs) if any(pair)):
        x = node.network.gather(x, _sources(node, x.shape[axis], pairs[axis], mode), axis)
    return x


def _sources(node: Node, size: int, pair: tuple[int, int], mode: str) -> Value:
    """For each cell of the padded axis, the one that it repeats."""
    if not is_open((size, pair)):
        return node.literal(np.pad(np.arange(size), pair, mode), INT32)  # type: ignore[call-overload]
    places = counting(node.network, size + sum(pair)) - pair[0]
    if mode == "wrap":
        return binary(places, places.like(size), "floor_mod")
    return binary(binary(places, places.like(0), "maximum"), places.like(size - 1), "minimum")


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
