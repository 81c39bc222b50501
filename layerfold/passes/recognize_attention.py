"""Recognizing attention where exporters spell it out, and letting it read its operands in place."""

import math
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from layerfold.dialect import (
    Activation,
    Arithmetic,
    Attention,
    BatchMatMul,
    BroadcastTo,
    Comparison,
    Op,
    Permutation,
    Reshape,
    RotaryEmbedding,
    Select,
    Softmax,
    Value,
    rule,
)
from layerfold.dialect.axes import Order, composed, inverse, significant
from layerfold.dialect.strides import strides_through
from layerfold.numerics.attention import CLOSED
from layerfold.passes.algebra import number, scaled_by
from layerfold.passes.matching import sole
from layerfold.passes.views import view_of
from layerfold.support.dimensions import is_open, magnitude
from layerfold.support.signature import Shape
from layerfold.support.strides import Run, coalesced

# No export has more steps between the two products.
_DEPTH = 12


def _is_plain(op: BatchMatMul) -> bool:
    is_matrices = not (op.trailing or op.adjoint_left or op.adjoint_right)
    return is_matrices and op.result.type.is_float and op.result.type.size != 0


def _matrices(op: BatchMatMul, side: int, flipped: bool = False) -> Value:
    """An operand as it is multiplied or, if `flipped`, the transpose of that."""
    (x, is_transposed, _), perm = op.sides[side], op.perms[side]
    return op.network.transpose(
        x, perm if is_transposed == flipped else (*perm[:-2], *perm[:-3:-1])
    )


@dataclass(frozen=True)
class _Scores:
    """`softcap(product * scale) + mask`. If there is a mask, it broadcasts against `frame`."""

    product: BatchMatMul
    frame: Shape
    scale: float = 1.0
    softcap: float = 0.0
    mask: Value | None = None

    def times(self, factor: float) -> "_Scores | None":
        if not 0 < factor < math.inf:
            return None
        mask = self.mask if factor == 1 else self.mask and self.mask * factor
        return replace(self, scale=self.scale * factor, softcap=self.softcap * factor, mask=mask)


def _scores(x: Value, depth: int = _DEPTH) -> _Scores | None:
    if not depth or not (op := sole(x, Op)):
        return None
    if isinstance(op, BatchMatMul):
        is_in_order = list(op.perms[2]) == sorted(op.perms[2])
        return _Scores(op, x.shape) if _is_plain(op) and is_in_order else None
    if isinstance(op, Reshape):
        return _scores(op.input, depth - 1) if op.input.shape[-1:] == x.shape[-1:] else None
    if scaled := scaled_by(x):
        inner = _scores(scaled[0], depth - 1)
        return inner and inner.times(scaled[1])
    for own in (each for each in op.operands if each.type.size == x.type.size):
        if (inner := _scores(own, depth - 1)) and inner.frame[-2:] == x.shape[-2:]:
            return _masked(op, own, inner) if not inner.mask or inner.frame == x.shape else None
    return None


def _masked(op: Op, own: Value, inner: _Scores) -> _Scores | None:
    """What `op` makes of the scores `own`, if it caps them or masks them."""
    network, old = op.network, inner.mask
    other = next((x for x in op.operands[::-1] if x != own), own)
    if isinstance(op, Arithmetic) and op.kind == "add":
        mask = old + other if old else other
    elif isinstance(op, Select) and (number(other) or 0) <= CLOSED:
        sides = ((old or own.like(0)) if x == own else x for x in op.operands[1:])
        mask = network.select(op.condition, *sides)
    elif not isinstance(op, Activation):
        return None
    elif op.bounds and op.bounds[0] <= CLOSED and op.bounds[1] == math.inf and old:
        mask = network.rebuild(op, [old]).result
    elif op.function == "tanh" and not old and not inner.softcap and op.alpha > 0:
        return replace(inner, scale=inner.scale * op.alpha * op.beta, softcap=op.alpha)
    else:
        return None
    return replace(inner, mask=mask, frame=op.result.shape)


def _without_nans(x: Value) -> Value | None:
    """`p`, if `x` is select(p != p, 0, p)."""
    if not (op := sole(x, Select)) or not (test := sole(op.condition, Comparison)):
        return None
    p = op.otherwise
    is_it = test.operation == "not_equal" and test.operands == (p, p) and number(op.chosen) == 0
    return p if is_it and len(p.users) == 2 and not p.is_output else None


@rule
def recognize_attention(op: BatchMatMul) -> Value | None:
    """softmax(q @ k * scale + mask) @ v -> attention(q, transpose(k), v, mask)."""
    if not _is_plain(op) or op.transpose_left or list(op.perms[0]) != sorted(op.perms[0]):
        return None
    x, network = op.left, op.network
    if (reshape := sole(x, Reshape)) and reshape.input.shape[-1:] == x.shape[-1:]:
        x = reshape.input
    guarded = _without_nans(x)
    softmax = guarded.producer if guarded else sole(x, Softmax)
    if not isinstance(softmax, Softmax) or softmax.axis not in (-1, x.rank - 1):
        return None
    if not (found := _scores(softmax.input)) or not (found := found.times(softmax.beta)):
        return None
    q, k = _matrices(found.product, 0), _matrices(found.product, 1, flipped=True)
    v, frame = _matrices(op, 1), (1, 1, *found.frame)[-4:-2]
    if len(found.frame) > 4 or is_open((q.shape[-1], v.shape[-1])) or not found.scale:
        return None
    q4, k4 = (_headed(each, found.product.result, frame) for each in (q, k))
    v4 = _headed(v, op.left, frame)
    if not (q4 and k4 and v4) or q4.shape[:2] != frame or k4.shape[:2] != v4.shape[:2]:
        return None
    if op.left.shape[-2:] != found.frame[-2:] or op.result.type.size != math.prod(
        (*q4.shape[:3], v.shape[-1])
    ):
        return None
    fields: dict[str, Any] = {
        "scale": found.scale,
        "softcap": found.softcap,
        "zeroed": "nan" if guarded else "none",
    }
    y = network.attention(q4, k4, v4, found.mask, **fields)
    return network.transpose(network.reshape(y, (*op.left.shape[:-1], v.shape[-1])), op.perms[2])


def _headed(x: Value, scores: Value, frame: Shape) -> Value | None:
    """With the batch and the heads of `frame`, or with one head if all share that."""
    own = (1, 1, *x.shape)[-4:-2]
    if x.rank == scores.rank and x.shape[:-2] == scores.shape[:-2]:
        return x.network.reshape(x, (*frame, *x.shape[-2:]))
    is_shared = x.rank == scores.rank == 4 and scores.shape[:2] == frame and own == (frame[0], 1)
    return x if is_shared else None


def _in_place(x: Value, perm: Order, takes_scale: bool) -> tuple[Value, Order, float] | None:
    """What makes `x`, with the perm and the scale that stand for the layers between them.

    A head that they repeat is there once.
    """
    root, chain, scale, best = x, list[Op](), 1.0, None
    while True:
        if isinstance(step := root.producer, BroadcastTo | Permutation | Reshape):
            root, chain = step.input, [step, *chain]
            if isinstance(step, Reshape):
                continue
        elif takes_scale and (scaled := scaled_by(root)) and 0 < scaled[1] < math.inf:
            root, scale = scaled[0], scale * scaled[1]
        else:
            break
        if runs := _runs(root, chain, perm):
            best = root, runs, scale
    if best is None:
        return None
    root, runs, scale = best
    # An axis of size 1 stays where it is usually found: the batch first, and then the position.
    moving = sorted(
        (i for i in range(4) if runs[i].size != 1), key=lambda i: magnitude(runs[i].stride)
    )
    stored = tuple(moving.pop() if runs[i].size != 1 else i for i in (0, 2, 1, 3))
    return x.network.reshape(root, [runs[i].size for i in stored]), inverse(stored), scale


def _runs(root: Value, chain: list[Op], perm: Order) -> list[Run] | None:
    if not (seen := strides_through(root, chain)):
        return None
    batch, heads, positions, channels = (list(coalesced(seen[axis])) for axis in perm)
    axes = batch, heads[:-1] if heads and heads[-1].stride == 0 else heads, positions, channels
    runs = [axis[0] if axis else Run(1, 1) for axis in axes]
    is_whole = math.prod(run.size for run in runs) == root.type.size
    is_plain = all(len(axis) < 2 for axis in axes) and all(run.stride != 0 for run in runs)
    return runs if is_whole and is_plain and runs[3].stride == 1 else None


@rule
def attend_in_place(op: Attention) -> Value | None:
    """attention(transpose(q) * s, repeat(k), repeat(v)) -> attention(q, k, v), with perms."""
    sides = op.sides.items()
    found = {name: _in_place(x, perm, name != "value") for name, (x, perm) in sides}
    heads = {
        name: composed(new[0].shape, new[1])[1] if (new := found[name]) else old[1]
        for name, old in zip(found, op.shapes, strict=True)
    }
    if heads["query"] != op.shapes[0][1]:
        found["query"] = None
    if heads["key"] != heads["value"]:
        found["key"] = found["value"] = None
    changes, scale = dict[str, object](), 1.0
    for name, new in found.items():
        if new:
            changes |= {name: new[0], f"{name}_perm": new[1]}
            scale *= new[2]
    inner = op.mask and op.mask.producer
    if isinstance(inner, BroadcastTo) and inner.input.shape[-1:] == inner.shape[-1:]:
        changes["mask"] = inner.input
    if not changes or not 1e-30 < abs(scale * op.gain) < 1e30:
        return None
    return op.network.rebuild(
        op, scale=op.scale if scale == 1 else scale * op.gain, **changes
    ).result


@rule
def transpose_out_of_attention(op: Permutation) -> Value | None:
    """transpose(attention(q, k, v)) -> attention(q, k, v, result_perm), even across a reshape."""
    reshape = sole(op.input, Reshape)
    if not (inner := sole(reshape.input if reshape else op.input, Attention)):
        return None
    shape, wanted = inner.result.shape, view_of(op.input.shape, op.order)
    for order in ((*each, 3) for each in permutations(range(3))):
        if view_of(shape, order) == wanted:
            y = op.network.rebuild(inner, result_perm=composed(inner.result_perm, order)).result
            return op.network.reshape(y, op.result.shape)
    return None


@rule
def rotate_before_transpose(op: RotaryEmbedding) -> Value | None:
    """rotary_embedding(transpose(x)) -> transpose(rotary_embedding(x)), which attention absorbs."""
    network, rank = op.network, op.input.rank
    if not (inner := sole(op.input, Permutation)) or inner.order[-1] != rank - 1:
        return None
    back = inverse(inner.order)
    tables = [network.reshape(x, ((1,) * rank + x.shape)[-rank:]) for x in (op.cos, op.sin)]
    if list(moved := significant(tables[0].type, back)) != sorted(moved):
        return None
    tables = [network.reshape(x, composed(x.shape, back)) for x in tables]
    return network.transpose(network.rebuild(op, [inner.input, *tables]).result, inner.order)


RULES = (recognize_attention, attend_in_place, transpose_out_of_attention, rotate_before_transpose)
