"""Seeded layers of transformers, in every form."""

import numpy as np

from layerfold.dialect.axes import composed, inverse
from layerfold.numerics.codes import packed_codes
from layerfold.support.integers import ceil_div

_PERMS = (0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 1, 3), (1, 2, 0, 3), (0, 1, 3, 2)
_LOWEST = np.finfo(np.float32).min


def _mask(cases, shape):
    """Some rows are closed all along, and some stretches of keys for every row."""
    own = [cases.pick(1, n) for n in shape[:3]] + [shape[3]]
    own = own[cases.pick(0, 0, 2) :]
    places, (low, high) = np.arange(shape[3]), sorted(cases.random.integers(0, shape[3] + 1, 2))
    is_open = cases.random.random(own) > cases.pick(0, 0.3)
    is_open &= cases.pick(places >= 0, (low <= places) & (places <= high))
    is_open &= cases.random.random((*own[:-1], 1)) > cases.pick(0, 0.1)
    if (closed := cases.pick(None, -np.inf, -1e30, _LOWEST, -1e4)) is None:
        return cases.feed(is_open)
    bias = cases.data(own) * (closed != -1e4)
    data = np.float32(
        np.where(is_open | (closed == -1e4) & ~is_open.any(-1, keepdims=True), bias, closed)
    )
    return cases.pick(cases.feed, cases.feed, cases.network.constant)(data)


def add_attention(cases, queries=None):
    batch, groups, share = cases.pick(1, 1, 2), cases.integer(1, 2), cases.pick(1, 1, 2, 3, 7)
    queries = queries or cases.pick(1, 2, 7, 16, 33, 45, 70)
    keys = cases.pick(1, queries, queries + 5, 97, 230)
    depth, channels = cases.pick((8, 8), (15, 15), (32, 20), (64, 64), (3, 1), (80, 72))
    shapes = (
        (batch, groups * share, queries, depth),
        (batch, groups, keys, depth),
        (batch, groups, keys, channels),
    )
    perms = {f"{name}_perm": cases.pick(*_PERMS) for name in ("query", "key", "value", "result")}
    operands = [
        cases.input(composed(x, inverse(p))) for x, p in zip(shapes, perms.values(), strict=False)
    ]
    mask = _mask(cases, (*shapes[0][:3], keys)) if cases.pick(True, False) else None
    offsets = cases.random.integers(-3, keys + 2, cases.pick((), (batch,)))
    offset = cases.feed(np.asarray(offsets, cases.pick("i4", "i8"))) if cases.pick(1, 0) else None
    fields = {
        "scale": cases.pick(0, 0.3),
        "causal": cases.pick(True, False),
        "window": cases.pick((-1, -1), (-1, -1), (cases.integer(0, 120), cases.pick(-1, 3))),
        "softcap": cases.pick(0, 0, 0, 2.5),
        "zeroed": cases.pick("empty", "nan", "none"),
    }
    cases.output(cases.network.attention(*operands, mask, offset, **fields, **perms))
    return cases


def add_rotary_embedding(cases):
    shape = cases.pick((2, 5, 3), (7,), (1, 4, 2))
    size, turned = cases.pick((64, 0), (2, 0), (40, 12), (9, 6))
    table = (*(cases.pick(1, n) for n in shape), (turned or size) // cases.pick(1, 2))
    tables = (cases.pick(cases.feed, cases.network.constant)(cases.data(table)) for _ in range(2))
    x = cases.input((*shape, size))
    cases.output(cases.network.rotary_embedding(x, *tables, turned, cases.pick(True, False)))
    return cases


def blockwise_weights(cases, channels, depth, bits, size):
    """The codes, the scales and the zero points, as constants."""
    shape, constant = (channels, ceil_div(depth, size)), cases.network.constant
    codes = cases.random.integers(0, 1 << bits, (channels, depth))
    scales = cases.data(shape) / (2**bits * depth**0.5)
    scales = scales.astype(cases.pick("float32", "float16", "bfloat16")).astype(np.float32)
    points = cases.random.uniform(0, 1 << bits, shape).astype(cases.pick("uint8", "float32"))
    return constant(packed_codes(codes, bits)), constant(scales), cases.pick(None, constant(points))


def whole_steps(cases, shape):
    """Inputs that lose nothing if each run of 16 or more is rounded to 8 bits."""
    steps = cases.random.integers(-127, 128, shape)
    steps[..., ::8] = cases.random.choice([-127, 127], steps[..., ::8].shape)
    return np.float32(steps / 2 ** cases.random.integers(4, 8, (*shape[:-1], 1)))


def add_blockwise_product(cases, bits=None, rounds=None):
    bits, size = bits or cases.pick(4, 4, 8, 2), cases.pick(16, 32, 32, 64, 128, 24, 8)
    depth = size * cases.integer(1, 5) - cases.pick(0, 0, 7)
    channels, rows = cases.pick(1, 5, 32, 40, 70), cases.pick((), (1,), (2,), (3, 1), (13,), (2, 7))
    rounds = cases.pick(True, False) if rounds is None else rounds
    x = cases.feed(whole_steps(cases, (*rows, depth)) if rounds else cases.data((*rows, depth)))
    weights = blockwise_weights(cases, channels, depth, bits, size)
    y = cases.network.blockwise_fully_connected(
        x, *weights, cases.bias(channels), bits, size, rounds
    )
    cases.output(cases.pick(y, y + cases.input(y.shape)))
    return cases
