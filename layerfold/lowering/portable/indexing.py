import math
from collections.abc import Callable
from typing import cast

from layerfold.dialect import (
    Gather,
    GatherNd,
    Indexing,
    Reshape,
    SameShape,
    ScatterNd,
    Value,
    constant_value,
)
from layerfold.dialect.types import BOOL, INT32
from layerfold.lowering.emit.dispatch import Dispatch
from layerfold.lowering.emit.expressions import INDEX, Expr, constant, where
from layerfold.lowering.emit.loops import chunks, loop, when
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.elementwise import BINARY
from layerfold.lowering.portable.generic import Access, Loops, element, fold_axes, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.support.dimensions import is_open
from layerfold.support.signature import Array, Shape

_LANES = 16


def flat_places(op: Indexing, indices: Tensor) -> Tensor:
    """For each row of subscripts, its flat place within the extents, or -1 if it is outside."""
    extents = op.extents

    def place() -> Expr:
        flat, inside = constant(0, INT32), constant(1, BOOL)
        for axis, extent in enumerate(extents):
            index = element(rows, position(0), axis)
            inside &= (index >= -extent * int(op.bounds != "strict")) & (index < extent)
            flat = flat * extent + where(index < 0, index + extent, index).to(INT32)
        return where(inside, flat, -1)

    rows = indices.reshape((indices.size // len(extents), len(extents)))
    return Loops(rows.shape[:1]).map(place, dtype=INT32).isolated()


def may_fail(op: Indexing) -> bool:
    known = constant_value(op.indices)
    is_fixed = known is not None and not is_open(op.extents)
    is_safe = op.bounds == "lenient" or (is_fixed and op.inside(cast(Array, known)).all())
    return not is_safe and op.indices.type.size != 0


def lowest_place(op: Indexing, indices: Tensor) -> Tensor:
    """One element, which is negative if any index is out of range."""
    return fold_axes(Expr.minimum, flat_places(op, indices), [0], INT32, 0)


def gathered(op: Indexing, indices: Tensor, shape: Shape, read: Callable[[Expr], Expr]) -> Tensor:
    """`[batch, before, index, after]`, for that `shape` of the others. `read` gets each place."""
    (batch, before, after), places, result = shape, flat_places(op, indices), op.result.type
    loops = Loops((batch, before, places.size // batch, after))
    chosen = Access(places.reshape((batch, loops.shape[2])), loops.outer[::2])

    def checked(place: Expr) -> Expr:
        return where(place >= 0, read(place.maximum(0)), result.zero_point)

    return loops.map(checked, chosen, dtype=result.dtype).isolated().reshape(result.shape)


def _gathered(op: Indexing, x: Tensor, indices: Tensor) -> Tensor:
    """From `x[batch, before, place, after]`."""
    batch, before, _, after = x.shape

    def read(place: Expr) -> Expr:
        return element(x, position(0), position(1), place, position(3))

    return gathered(op, indices, (batch, before, after), read)


@lower_op.register
def gather(op: Gather, x: Tensor, indices: Tensor) -> Tensor:
    axis, shape = op.input.type.normalize(op.axis), x.shape
    parts = (
        shape[: op.batch_dims],
        shape[op.batch_dims : axis],
        shape[axis : axis + 1],
        shape[axis + 1 :],
    )
    grouped = x.reshape([math.prod(part) for part in parts])
    return _gathered(op, grouped, indices)


@lower_op.register
def gather_nd(op: GatherNd, x: Tensor, indices: Tensor) -> Tensor:
    grouped = x.reshape((1, 1, math.prod(op.extents), math.prod(x.shape[len(op.extents) :])))
    return _gathered(op, grouped, indices)


def _is_written_in_place(x: Value | None) -> bool:
    """IREE copies such an `x` if it is read later. It fails to for one that comes of no tensor."""
    while x and isinstance(x.producer, Reshape | SameShape):
        x = x.producer.input
    return x is not None and (x.producer is None or isinstance(x.producer, ScatterNd))


@lower_op.register
def scatter_nd(op: ScatterNd, indices: Tensor, updates: Tensor, x: Tensor) -> Tensor:
    """One update at a time, since several may meet in one place."""
    places = flat_places(op, indices)
    size, dispatch = math.prod(x.shape[len(op.extents) :]), Dispatch(op.mnemonic)
    with dispatch.body([x, places, updates]) as (result, place, new):
        if _is_written_in_place(op.input):
            dispatch.update(0)
        else:
            old, result = result, dispatch.result(x.shape, x.dtype)
            result.copy(old, x.size)
        with loop(0, places.size) as row, when(place[row] >= 0):
            for run in chunks(size, _LANES):
                with run.loop() as first:
                    target = result + place[row].to(INDEX) * size + first
                    update = (new + row * size + first).load(run.size)
                    if op.function != "update":
                        update = BINARY[op.function](target.load(run.size), update)
                    target.store(update)
    return dispatch.call()[0]
