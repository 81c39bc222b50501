"""The layers of a transformer's attention."""

import math
from enum import StrEnum, auto

from layerfold.dialect.axes import Order, composed
from layerfold.dialect.encoding import OpenSize
from layerfold.dialect.op import Op, Operand, Value, Verbatim
from layerfold.dialect.requirements import require_at_least, unified, unified_shapes
from layerfold.dialect.types import BOOL, INT32, INT64, TensorType, require
from layerfold.support.signature import Shape

_AS_IT_IS = (0, 1, 2, 3)


class Zeroed(StrEnum):
    EMPTY = auto()
    NAN = auto()
    NONE = auto()


class Attention(Op, name="attention"):
    """`softmax(query @ transpose(key) * scale + mask) @ value`, for each head.

    The operands and the result are `[batch, head, position, channel]`. `key` and `value` may have
    fewer heads, each of which serves as many neighbouring heads of `query`. A `scale` of 0 means
    `1 / sqrt(channels)`. With a `softcap`, a score `s` becomes `softcap * tanh(s / softcap)` first.

    `mask` broadcasts to `[batch, head, query, key]`, and is false or `-inf` for a key to leave out.
    Query `i` stands at the position `offset + i` among the keys. `offset` has one integer, or one
    for each of the batch; without it, the last query stands at the last key. A query sees only the
    keys from `window[0]` before it to `window[1]` after it, where -1 is no limit. If it is
    `causal`, it sees none after it.

    `zeroed` says which queries give zeros in place of NaN: the `empty` ones, which see no key, also
    those with a score of `nan`, or `none`.

    An operand with a `perm` is first transposed by it, and the result is by its own at the end.
    These move no data.
    """

    query: Operand
    key: Operand
    value: Operand
    mask: Operand | None = None
    offset: Operand | None = None
    scale: float = 0.0
    causal: bool = False
    window: tuple[int, ...] = (-1, -1)
    softcap: float = 0.0
    zeroed: Zeroed = Zeroed.EMPTY
    query_perm: tuple[int, ...] = _AS_IT_IS
    key_perm: tuple[int, ...] = _AS_IT_IS
    value_perm: tuple[int, ...] = _AS_IT_IS
    result_perm: tuple[int, ...] = _AS_IT_IS

    @property
    def sides(self) -> dict[str, tuple[Value, Order]]:
        """The query, the key and the value, by those names, each with its perm."""
        names = "query", "key", "value"
        return {name: (getattr(self, name), getattr(self, f"{name}_perm")) for name in names}

    @property
    def shapes(self) -> list[Shape]:
        """Of those three, after their perms."""
        return [composed(x.shape, perm) for x, perm in self.sides.values()]

    @property
    def gain(self) -> float:
        return self.scale or 1 / math.sqrt(self.shapes[0][3])

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How many keys before and after its own position a query sees, if that is limited."""
        before, after = (None if size < 0 else size for size in self.window)
        return before, 0 if self.causal else after

    def infer(self) -> TensorType:
        for name, (x, _) in self.sides.items():
            require(x.rank == 4 and x.type.is_float, f"the {name} needs 4 axes of floats: {x.type}")
        for perm in self.query_perm, self.key_perm, self.value_perm, self.result_perm:
            require(sorted(perm) == list(_AS_IT_IS), f"{perm} must permute 4 axes")
        require(len(self.window) == 2 and min(self.window) >= -1, "the window needs two sizes")
        require(math.isfinite(self.scale), "the scale must be finite")
        require(0 <= self.softcap < math.inf, "the softcap must be finite and not negative")
        (batch, heads, queries, depth), key, value = self.shapes
        message = f"the keys {key} and the values {value} may differ only in their channels"
        own, groups, keys = unified_shapes(key[:3], value[:3], message)
        message = f"the keys {key} do not have the batch and the channels of {self.shapes[0]}"
        batch, depth = unified_shapes((batch, depth), (own, key[3]), message)
        require_at_least(depth, 1, "a head needs channels")
        require_at_least(groups, 1, "it needs a head")
        unified(heads % groups, 0, f"{groups} heads of keys cannot serve {heads} of queries")
        if mask := self.mask:
            fits = mask.type.dtype in (BOOL, self.query.type.dtype)
            require(fits, f"the mask must be bools, or floats like the query: {mask.type}")
            require_broadcasts(mask, (batch, heads, queries, keys), "the mask")
        if self.offset:
            _require_positions(self.offset, batch, "the offset")
        shape = composed((batch, heads, queries, value[3]), self.result_perm)
        return self.computed(shape, self.query, self.key, self.value)


class RotaryEmbedding(Op, name="rotary_embedding"):
    """Turns pairs `(a, b)` of the last axis into `(a * cos - b * sin, b * cos + a * sin)`.

    It turns the first so many `channels`, or all for 0. A pair has one from each half of those or,
    if they are `interleaved`, two neighbours. The tables broadcast against the input's other axes,
    and their last has an entry for each pair or for each of the `channels`.
    """

    input: Operand
    cos: Operand
    sin: Operand
    channels: int = 0
    interleaved: bool = False

    @property
    def turned(self) -> int:
        return self.channels or self.input.shape[-1]

    def infer(self) -> TensorType:
        x, table = self.input.type, self.cos.type
        require(x.rank and x.is_float, f"it needs an axis of floats, not {x}")
        fits = 0 < self.turned <= int(x.shape[-1]) and self.turned % 2 == 0
        require(fits, f"{self.turned} channels of {x} do not make pairs")
        unified_shapes(table.shape, self.sin.shape, f"{table} and {self.sin.type} must be alike")
        fits = table.shape[-1:] in ((self.turned // 2,), (self.turned,))
        require(fits, f"the tables need a last axis of {self.turned // 2}, but are {table}")
        require_broadcasts(self.cos, (*x.shape[:-1], table.shape[-1]), "the table")
        return self.computed(x.shape, *self.operands)


class CacheUpdate(Verbatim, name="cache_update"):
    """The positions of `cache` before `start`, then `rows`, then zeros up to `length` positions.

    Both are `[batch, head, position, channel]`. `start` has one integer, or one for each of the
    batch. Rows that do not fit are dropped. Where this updates a state of open size, it is an
    `append`, and a `start` short of the state's end is an error.
    """

    cache: Operand
    rows: Operand
    start: Operand
    length: OpenSize

    def infer(self) -> TensorType:
        cache, rows = self.cache.type, self.rows.type
        message = f"{cache} and {rows} need 4 axes, and may differ only in the size of the third"
        require(cache.rank == rows.rank == 4 and cache.moved(()) == rows.moved(()), message)
        others = ((*x.shape[:2], x.shape[3]) for x in (cache, rows))
        batch, heads, channels = unified_shapes(next(others), next(others), message)
        _require_positions(self.start, batch, "the start")
        return cache.moved((batch, heads, self.length, channels))


def require_broadcasts(x: Value, shape: Shape, role: str) -> None:
    message = f"{role} {x.type} does not broadcast to {shape}"
    require(x.rank <= len(shape), message)
    for size, wanted in zip(x.shape[::-1], shape[::-1], strict=False):
        unified(wanted if size == 1 else size, wanted, message)


def _require_positions(x: Value, batch: int, role: str) -> None:
    is_plain = x.type.is_integer and x.type.dtype in (INT32, INT64)
    require(is_plain, f"{role} must be int32 or int64, not {x.type}")
    require_broadcasts(x, (batch,), role)
