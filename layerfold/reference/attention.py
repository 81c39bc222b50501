import numpy as np

from layerfold.dialect import Attention, CacheUpdate, RotaryEmbedding
from layerfold.numerics.quantization import filling
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def attention(op: Attention, *operands: Array) -> Array:
    given = op.grouped(operands)
    q, k, v = (given[x].transpose(perm).astype(np.float64) for x, (_, perm) in op.sides.items())
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * op.gain
    if op.softcap:
        scores = op.softcap * np.tanh(scores / op.softcap)
    if (mask := given["mask"]) is not None and mask.dtype == bool:
        scores = np.where(mask, scores, -np.inf)
    elif mask is not None:  # Beside a huge mask, float32 has no room for a score.
        scores = np.where(np.isneginf(mask), -np.inf, (scores + mask).astype(np.float32))
    scores = np.where(_is_seen(op, given["offset"]), scores, -np.inf).astype(np.float64)
    powers = np.exp(scores - scores.max(3, keepdims=True, initial=np.finfo(np.float32).min))
    totals = powers.sum(3, keepdims=True)
    is_zeroed = {"empty": totals == 0, "nan": ~(totals > 0), "none": False}[op.zeroed]
    return np.where(is_zeroed, 0, powers @ v / totals).transpose(op.result_perm)


def _is_seen(op: Attention, offset: Array | None) -> Array:
    (_, _, queries, _), (_, _, keys, _), _ = op.shapes
    first = np.reshape(keys - queries if offset is None else offset, (-1, 1, 1, 1))
    ahead = np.arange(keys) - np.arange(queries)[:, None] - first
    before, after = (np.inf if size is None else size for size in op.reach)
    return np.asarray((-before <= ahead) & (ahead <= after))


@compute.register
def rotary_embedding(op: RotaryEmbedding, x: Array, cos: Array, sin: Array) -> Array:
    y, x, numbers = x.copy(), x.astype(np.float64), np.arange(op.turned)
    first, second = numbers.reshape(-1, 2).T if op.interleaved else numbers.reshape(2, -1)
    for own, other, sign in (first, second, -1), (second, first, 1):
        c, s = (each[..., own] if each.shape[-1] == op.turned else each for each in (cos, sin))
        y[..., own] = x[..., own] * c + sign * x[..., other] * s
    return y


@compute.register
def cache_update(op: CacheUpdate, cache: Array, rows: Array, start: Array) -> Array:
    updated = np.full(op.result.shape, filling(0, op.result.type))
    for item, first in enumerate(np.broadcast_to(start, len(cache)).tolist()):
        for place in range(min(op.length, first + rows.shape[2])):
            if place >= first:
                updated[item, :, place] = rows[item, :, place - first]
            elif place < cache.shape[2]:
                updated[item, :, place] = cache[item, :, place]
    return updated
