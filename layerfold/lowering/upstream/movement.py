import math
from collections.abc import Sequence

from layerfold.dialect import Concat, Debug, Permutation, ScatterNd, Sizes
from layerfold.dialect.types import INT64
from layerfold.lowering.emit.builder import value
from layerfold.lowering.emit.expressions import INDEX, Expr, as_index, constant, where
from layerfold.lowering.emit.tensors import Tensor, tensor_type
from layerfold.lowering.portable import lower_op
from layerfold.lowering.portable.elementwise import BINARY
from layerfold.lowering.portable.generic import element, elementwise
from layerfold.lowering.portable.indexing import flat_places
from layerfold.lowering.upstream.registry import lower_upstream
from layerfold.lowering.upstream.structured import put, taken, transposed, turns


@lower_upstream.register
def permutation(op: Permutation, x: Tensor) -> Tensor:
    return transposed(x, op.order)


@lower_upstream.register
def concat(op: Concat, *inputs: Tensor) -> Tensor | Sequence[Tensor]:
    if op.origins:
        return lower_op(op, *inputs)
    result, parts = op.result.type, [x for x in inputs if x.size]
    fields = {"dim": result.normalize(op.axis)}
    return Tensor.emit("tensor.concat", parts, result.shape, result.dtype, **fields)


@lower_upstream.register
def sizes(op: Sizes) -> Tensor:
    numbers = [constant(each, INT64).mlir for each in op.values]
    return Tensor(
        value("tensor.from_elements", numbers, tensor_type(op.shape, INT64)), op.shape, INT64
    )


@lower_upstream.register
def debug(op: Debug, x: Tensor) -> Tensor:
    """There is no Session to show it."""
    return x


@lower_upstream.register
def scatter_nd(op: ScatterNd, indices: Tensor, updates: Tensor, x: Tensor) -> Tensor:
    """One update at a time, since several may meet in one place."""
    places, size = flat_places(op, indices), math.prod(x.shape[len(op.extents) :])
    updates, slots = updates.reshape((places.size, size)), math.prod(op.extents)
    result = [x.reshape((slots, size))]
    with turns(as_index(slots).minimum(1) * places.size, result) as row:
        place = element(places, row)

        def updated(old: Expr, new: Expr) -> Expr:
            return where(
                place >= 0, new if op.function == "update" else BINARY[op.function](old, new), old
            )

        slot = place.maximum(0).to(INDEX)
        operands = taken(result[0], 0, slot), taken(updates, 0, row)
        result[0] = put(result[0], 0, slot, elementwise(updated, *operands, dtype=x.dtype))
    return result[0].reshape(x.shape)
