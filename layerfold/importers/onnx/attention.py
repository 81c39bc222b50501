"""Attention and rotary embeddings: the standard's operators, and ONNX Runtime's."""

import math
from functools import reduce
from itertools import accumulate

from layerfold.dialect import Span, Value, require, unified
from layerfold.dialect.types import BOOL, FLOAT32, INT32
from layerfold.importers.onnx.matrix import multiplied
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.refusals import supports
from layerfold.importers.values import along, cast, counting, parts, reshaped
from layerfold.support.dimensions import greatest, is_open

_HEADS_FIRST = (0, 2, 1, 3)


def _by_head(x: Value, heads: int) -> Value:
    """`[batch, position, channel]` as `[batch, position, head, channel]`."""
    require(x.rank == 3, f"it needs 3 axes, not {x.type}")
    fits = heads > 0 and (is_open(x.shape[2]) or x.shape[2] % heads == 0)
    require(fits, f"{x.type} cannot be cut into {heads} heads")
    return reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads))


def _flipped(x: Value) -> Value:
    """With its heads and its positions exchanged."""
    return x.network.transpose(x, _HEADS_FIRST)


def _heads_first(x: Value, heads: int) -> Value:
    return x if x.rank == 4 else _flipped(_by_head(x, heads))


def _joined(y: Value) -> Value:
    batch, heads, positions, channels = y.shape
    return reshaped(_flipped(y), (batch, positions, heads * channels))


def _after(past: Value | None, x: Value) -> Value:
    return x.network.concat([past, x], 2) if past else x


def _cut(x: Value, sizes: list[int]) -> list[Value]:
    """Along its last axis."""
    unified(sum(sizes), x.shape[-1], f"{x.type} cannot be cut into {sizes}")
    return [
        along(x, x.rank - 1, Span(end - n, n))
        for end, n in zip(accumulate(sizes), sizes, strict=True)
    ]


def _is_below(count: int, limits: Value) -> Value:
    """`[batch, 1, 1, count]`: whether each key comes before its item's limit."""
    places = counting(limits.network, count, limits.type.dtype)
    return limits.network.comparison(places, reshaped(limits, (limits.type.size, 1, 1, 1)), "less")


@converts("Attention", typed=True)
def attention(node: Node) -> Results:
    if node.wants(3):  # The scores are stored after all.
        return node.scope.expanded(node)
    network, (q, k, v) = node.network, map(node.input, range(3))
    heads, groups = node.attribute("q_num_heads", 0), node.attribute("kv_num_heads", 0)
    require(node.has(4) == node.has(5), "it needs both past keys and past values, or neither")
    past, mask, lengths = node.optional(4), node.optional(3), node.optional(6)
    k, v = _after(past, _heads_first(k, groups)), _after(node.optional(5), _heads_first(v, groups))
    q, is_flat, keys = _heads_first(q, heads), q.rank == 3, k.shape[2]
    offset = lengths - q.shape[2] if lengths else node.literal(past.shape[2] if past else 0)
    if mask:
        mask = mask if mask.type.dtype == BOOL else cast(mask, FLOAT32)
        closed = 0 if mask.type.dtype == BOOL else -math.inf
        if mask.rank and node.scope.opset > 23 and not is_open(gap := keys - mask.shape[-1]):
            mask = network.pad(mask, [*[(0, 0)] * (mask.rank - 1), (0, gap)], closed)
    if lengths:
        is_seen = _is_below(keys, lengths)
        mask = network.select(is_seen, mask, mask.like(closed)) if mask else is_seen
    y = network.attention(
        *(q, k, v, mask, offset),
        scale=node.attribute("scale", 0.0),
        causal=bool(node.attribute("is_causal")),
        window=[node.attribute(f"{side}_window_size", -1) for side in ("left", "right")],
        softcap=max(node.attribute("softcap"), 0),
    )
    results = zip((_joined(y) if is_flat else y, k, v), map(node.stored, range(3)), strict=True)
    return [node.scope.rounded(each, like.type.dtype) for each, like in results]


def _rows(node: Node, first: int, positions: Value) -> list[Value]:
    """Of the tables of cosines and sines, which are the input `first` and the next."""
    network, tables = node.network, [node.input(first), node.input(first + 1)]
    require(all(x.rank == 2 for x in tables), "its rotary tables must be matrices")
    count = unified(tables[0].shape[0], tables[1].shape[0], "its rotary tables differ in length")
    above, below = (
        network.comparison(positions, positions.like(bound), side)
        for bound, side in ((0, "greater_equal"), (count, "less"))
    )
    is_inside = reshaped(network.logical_binary(above, below, "and"), (positions.type.size,))
    message = f"a position is outside the model's context, which has {count} positions"
    network.assertion(network.reduce(is_inside, [0], False, "min"), message)
    return [network.gather(x, positions, bounds="lenient") for x in tables]


def _rotated(x: Value, tables: list[Value], interleaved: int) -> Value:
    """Of `[batch, position, head, channel]`, by tables of `[batch, position, pair]`."""
    cos, sin = (reshaped(each, (*each.shape[:-1], 1, each.shape[-1])) for each in tables)
    return x.network.rotary_embedding(x, cos, sin, 2 * cos.shape[-1], bool(interleaved))


def _rotary(node: Node, tables: list[Value], heads: int) -> Value:
    x, pairs = node.input(0), tables[0].shape[-1]
    by_head = _flipped(x) if x.rank == 4 else _by_head(x, heads)
    turned = node.attribute("rotary_embedding_dim", 0) or by_head.shape[3]
    require(turned == 2 * pairs, f"tables of {pairs} pairs cannot turn {turned} channels")
    y = _rotated(by_head, tables, node.attribute("interleaved", 0))
    return _flipped(y) if x.rank == 4 else reshaped(y, x.shape)


@converts("RotaryEmbedding")
def rotary_embedding(node: Node) -> Value:
    tables = _rows(node, 1, node.input(3)) if node.has(3) else [node.input(1), node.input(2)]
    return _rotary(node, tables, node.attribute("num_heads", 0))


@converts("com.microsoft.RotaryEmbedding")
def microsoft_rotary_embedding(node: Node) -> Value:
    """One position is that of the first token."""
    node.refuse_others(4, "interleaved", "num_heads", "rotary_embedding_dim", "scale")
    x, positions = node.input(0), node.input(1)
    if positions.rank < 2:
        positions = reshaped(positions, ()) + counting(node.network, x.shape[-2])
    heads = node.attribute("num_heads") or x.shape[-1] // (2 * node.input(2).shape[-1])
    return _rotary(node, _rows(node, 2, positions), heads)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> Results:
    """A call that brings all of its positions is a prompt, and may be padded on the right."""
    node.refuse_others(
        16,
        *("num_heads", "kv_num_heads", "scale", "softcap", "causal", "local_window_size"),
        *("do_rotary", "rotary_interleaved", "smooth_softmax"),
        *("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"),
    )
    supports(not node.has(11) and node.attribute("smooth_softmax", 0) != 1, "with sinks")
    supports(not node.has(12) and not node.has(13), "with a quantized cache")
    supports(node.attribute("causal", 1), "that is not causal")
    network, counts = node.network, [node.attribute(f"{x}num_heads", 0) for x in ("", "kv_", "kv_")]
    if node.has(1):
        flat = [node.input(index) for index in range(3)]
    else:
        flat = _cut(node.input(0), [node.input(0).shape[-1] // sum(counts) * n for n in counts])
    q, k, v = map(_by_head, flat, counts)
    if node.has(14):
        shared = node.attribute("qk_norm_epsilon", 1e-6)
        q, k = (
            network.rms_normalization(x, [-1], node.attribute(f"{name}_norm_epsilon", shared))
            * node.input(index)
            for x, name, index in ((q, "q", 14), (k, "k", 15))
        )
    (total,), (batch, count, _, _) = node.sizes(6, "total length"), q.shape
    start = _start(reshaped(cast(node.input(5), INT32), (batch,)), count, total)
    if node.attribute("do_rotary"):
        steps = counting(network, count, INT32)
        positions = node.optional(9) or reshaped(start, (batch, 1)) + steps
        tables, interleaved = _rows(node, 7, positions), node.attribute("rotary_interleaved", 0)
        q, k = (_rotated(x, tables, interleaved) for x in (q, k))
    caches = []
    for index, rows in enumerate(map(_flipped, (k, v)), 3):
        past = node.optional(index) or along(rows, 2, Span(0, 0))
        caches.append(network.cache_update(past, rows, start, greatest(total, past.shape[2])))
    if (bias := node.optional(10)) and not is_open(gap := caches[0].shape[2] - bias.shape[-1]):
        bias = network.pad(bias, [*[(0, 0)] * (bias.rank - 1), (0, gap)])
    window = node.attribute("local_window_size", -1)
    require(window, "its window has no position")
    y = network.attention(
        *(_flipped(q), caches[0], caches[1], bias, start),
        scale=node.attribute("scale", 0.0),
        causal=True,
        window=(max(window - 1, -1), -1),
        softcap=max(node.attribute("softcap", 0.0), 0),
    )
    return _joined(y), *caches


def _start(last: Value, count: int, total: int) -> Value:
    """The first of `count` new positions, given the `last` one that counts."""
    network = last.network
    is_prompt = network.comparison(last.like(count), last.like(total), "equal")
    start = network.select(is_prompt, last.like(0), last + 1 - count)
    tests = (
        network.comparison(start, start.like(0), "greater_equal"),
        network.comparison(last, last.like(total), "less"),
    )
    fits = network.reduce(network.logical_binary(*tests, "and"), [0], False, "min")
    message = "seqlens_k, or the attention mask, must count the old positions and the new together"
    network.assertion(fits, message)
    return start


def _padding(mask: Value, batch: int, keys: int) -> Value:
    """Which keys count, from lengths, ends and starts, or a 1 for each."""
    network = mask.network
    if mask.rank > 1:
        supports(mask.rank < 4, "with a mask of 4 axes")
        rows = mask.shape[1] if mask.rank == 3 else 1
        ones = reshaped(mask, (mask.shape[0], 1, rows, mask.shape[-1]))
        return network.comparison(ones, ones.like(0), "greater")
    if mask.shape != (2 * batch,):
        unified(mask.shape[0], batch, f"its mask {mask.type} needs a length for each of the batch")
        return _is_below(keys, mask)
    is_before_end, is_before_start = (_is_below(keys, each) for each in parts(mask, 2))
    return network.select(is_before_start, is_before_end.like(False), is_before_end)


def _attended(node: Node, q: Value, k: Value, v: Value, past: int, masks: tuple[int, int]) -> Value:
    """`masks` are the inputs with the padding and with the bias."""
    network, (padding, bias) = node.network, map(node.optional, masks)
    terms = [bias] if bias else []
    if padding:
        filling = q.like(node.attribute("mask_filter_value", -10000.0))
        terms.append(network.select(_padding(padding, q.shape[0], k.shape[2]), q.like(0), filling))
    mask, scale = reduce(Value.__add__, terms) if terms else None, node.attribute("scale", 0.0)
    # As in ONNX Runtime, a single query sees every key.
    is_causal = bool(node.attribute("unidirectional")) and q.shape[2] != 1
    return _joined(network.attention(q, k, v, mask, node.literal(past), scale, is_causal))


_SHARED = "num_heads", "scale", "unidirectional", "mask_filter_value"


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> Results:
    node.refuse_others(8, *_SHARED)
    supports(node.has(1) and node.has(2), "with its operands packed together")
    operands, heads = [node.input(index) for index in range(3)], node.attribute("num_heads", 0)
    if bias := node.optional(3):
        depth = operands[0].shape[-1]
        biases = _cut(bias, [depth, depth, bias.type.size - 2 * depth])
        operands = [x if x.rank == 4 else x + b for x, b in zip(operands, biases, strict=True)]
    (q, k, v), past = (_heads_first(x, heads) for x in operands), node.optional(6)
    k, v = _after(past, k), _after(node.optional(7), v)
    return _attended(node, q, k, v, past.shape[2] if past else 0, (4, 5)), k, v


@converts("com.microsoft.Attention")
def projected_attention(node: Node) -> Results:
    """It has the three projections, and one cache for the keys and the values."""
    node.refuse_others(6, *_SHARED, "qkv_hidden_sizes")
    projected = multiplied(node, node.input(0), node.input(1), node.optional(2))
    sizes = list(node.attribute("qkv_hidden_sizes", [projected.shape[-1] // 3] * 3))
    q, k, v = (_heads_first(x, node.attribute("num_heads", 0)) for x in _cut(projected, sizes))
    if past := node.optional(4):
        halves = (reshaped(x, past.shape[1:]) for x in parts(past, 2))
        k, v = map(_after, halves, (k, v))
    y = _attended(node, q, k, v, past.shape[3] if past else 0, (3, 5))
    return (y, node.network.stack([k, v], 0)) if node.wants(1) else y
