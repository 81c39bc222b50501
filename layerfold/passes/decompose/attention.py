"""Attention, in the one form that kernels take, and as matrix products for a target without one."""

import math

import numpy as np

from layerfold.dialect import Attention, CacheUpdate, RotaryEmbedding, Value, rule
from layerfold.dialect.types import BOOL, INT32
from layerfold.support.dimensions import is_open

_PLAIN = (0, 1, 2, 3)


@rule
def attention_in_one_form(op: Attention) -> Value | None:
    """attention(...) -> the same with channels last, a float mask of 4 axes, and int32 offsets."""
    network, changes, keys = op.network, dict[str, object](), op.shapes[1][2]
    if keys == 0:
        return network.fill(op.result.shape, math.nan if op.zeroed == "none" else 0)
    for name, (x, perm) in op.sides.items():
        if perm[3] != 3:
            changes |= {name: network.transpose(x, perm), f"{name}_perm": _PLAIN}
    if (mask := op.mask) and (mask.type.dtype == BOOL or mask.rank < 4 or mask.shape[3] == 1):
        if mask.type.dtype == BOOL:
            mask = network.select(mask, op.query.like(0), op.query.like(-math.inf))
        if mask.rank < 4:
            mask = network.reshape(mask, (1, 1, 1, 1, *mask.shape)[-4:])
        if mask.shape[3] == 1 != keys:
            mask = network.broadcast_to(mask, (*mask.shape[:3], keys))
        if mask != op.mask:
            changes["mask"] = mask
    if op.offset and op.reach == (None, None):
        changes["offset"] = None
    elif op.offset and op.offset.type.dtype != INT32:
        near = network.activation(op.offset, "clamp", -(2**30), 2**30)
        changes["offset"] = network.cast(near, dtype=INT32)
    if op.result_perm[3] != 3:
        plain = network.rebuild(op, result_perm=_PLAIN, **changes).result
        return network.transpose(plain, op.result_perm)
    return network.rebuild(op, **changes).result if changes else None


def _counting(like: Value, count: int) -> Value:
    network = like.network
    if is_open(count):
        return network.iota(count, dtype=INT32)
    return network.constant(np.arange(count, dtype=INT32))


@rule
def attention_as_products(op: Attention) -> Value:
    """softmax(q @ transpose(k) * scale + mask) @ v. The heads that share a key are more rows."""
    network, ((batch, heads, queries, depth), (_, groups, keys, _), _) = op.network, op.shapes
    q, k, v = (network.transpose(x, perm) for x, perm in op.sides.values())
    rows = heads // groups * queries
    q = network.reshape(q, (batch, groups, rows, depth))
    scores = network.batch_mat_mul(q, k, transpose_right=True)
    scores = network.reshape(scores, (batch, heads, queries, keys))
    scores *= op.scale or network.elementwise_unary(q.like(depth), "rsqrt")
    if op.softcap:
        scores = network.activation(scores, "tanh", alpha=op.softcap, beta=1 / op.softcap)
    closed = scores.like(-math.inf)
    if op.mask:
        is_closed = network.comparison(op.mask, closed, "equal")
        scores = network.select(is_closed, closed, scores + op.mask)
    if op.reach != (None, None):
        places = network.reshape(_counting(q, queries), (queries, 1))
        first = op.offset and network.reshape(op.offset, (op.offset.type.size, 1, 1, 1))
        ahead = _counting(q, keys) - (places + (first or keys - queries))
        for distance, most in zip((0 - ahead, ahead), op.reach, strict=True):
            if most is not None:
                is_far = network.comparison(distance, distance.like(min(most, 2**30)), "greater")
                scores = network.select(is_far, closed, scores)
    weights = network.softmax(scores)
    if op.zeroed == "nan":
        weights = network.select(network.comparison(weights, weights, "equal"), weights, q.like(0))
    elif op.zeroed == "empty" and (op.mask or op.reach != (None, None)):
        is_empty = network.comparison(network.reduce(scores, [3], True, "max"), closed, "equal")
        weights = network.select(is_empty, q.like(0), weights)
    y = network.batch_mat_mul(network.reshape(weights, (batch, groups, rows, keys)), v)
    y = network.reshape(y, (batch, heads, queries, v.shape[3]))
    return network.transpose(y, op.result_perm)


@rule
def rotary_embedding_as_arithmetic(op: RotaryEmbedding) -> Value:
    """x * cos + partner(x) * sin * sign, where the sign is -1 for the first of each pair."""
    network, turned, (*leading, size) = op.network, op.turned, op.input.shape
    numbers, corner = np.arange(turned, dtype=INT32), (0,) * len(leading)
    pairs, seconds = divmod(numbers, 2) if op.interleaved else divmod(numbers, turned // 2)[::-1]
    partners = numbers ^ 1 if op.interleaved else np.roll(numbers, turned // 2)
    cos, sin = (
        x if x.shape[-1] == turned else network.gather(x, network.constant(pairs), -1)
        for x in (op.cos, op.sin)
    )
    x = network.slice(op.input, (*corner, 0), (*leading, turned))
    y = x * cos + network.gather(x, network.constant(partners), -1) * (sin * (2 * seconds - 1))
    rest = network.slice(op.input, (*corner, turned), (*leading, size - turned))
    return y if size == turned else network.concat([y, rest], -1)


@rule
def cache_update_as_gather(op: CacheUpdate) -> Value:
    """gather(concat(cache, rows), the place there of each position, or one that is past them)."""
    network, (batch, _, held, _), count = op.network, op.cache.shape, op.rows.shape[2]
    near = network.activation(op.start, "clamp", -(2**30), 2**30)
    start = network.reshape(network.cast(near, dtype=INT32), (op.start.type.size, 1))
    places = _counting(start, op.length)
    nowhere = places.like(held + count)
    old = network.select(network.comparison(places, places.like(held), "less"), places, nowhere)
    places = network.select(network.comparison(places, start, "less"), old, places - start + held)
    joined = network.concat([op.cache, op.rows], 2)
    return network.gather(joined, network.broadcast_to(places, (batch, op.length)), 2, 1, "lenient")


EVERY_LOWERING = (attention_in_one_form,)

RULES = (
    *EVERY_LOWERING,
    attention_as_products,
    rotary_embedding_as_arithmetic,
    cache_update_as_gather,
)
