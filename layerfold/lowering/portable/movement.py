from layerfold.dialect import Append, BroadcastTo, Concat, Pad, Permutation, Reshape
from layerfold.dialect.axes import composed
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.nests import needs_kernel, strided, strides_of, surrounded, with_box
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, element, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.quantization import filling


@lower_op.register
def reshape(op: Reshape, x: Tensor) -> Tensor:
    return x.reshape(op.shape)


@lower_op.register
def permutation(op: Permutation, x: Tensor) -> Tensor:
    if needs_kernel():
        return strided(x, op.result.shape, 0, composed(strides_of(x.shape), op.order))
    loops = Loops(op.result.shape)
    read = Access(x, [loops.outer[op.order.index(axis)] for axis in range(len(x.shape))])
    return loops.map(lambda same: same, read, dtype=x.dtype)


@lower_op.register
def concat(op: Concat, *inputs: Tensor) -> Tensor:
    result = op.result.type
    joined = Tensor.empty(result.shape, result.dtype)
    for corner, part in zip(op.corners, inputs, strict=True):
        joined = with_box(joined, corner, part)
    return joined


@lower_op.register
def append(op: Append, x: Tensor, rows: Tensor) -> Tensor:
    whole = Tensor.empty(op.result.shape, x.dtype)
    return extended(op, with_box(whole, (0,) * len(x.shape), x), rows)


def extended(op: Append, whole: Tensor, rows: Tensor) -> Tensor:
    """The result, from a tensor of its shape that has the input in its place."""
    return with_box(whole, (op.input.shape[0], *[0] * (op.input.rank - 1)), rows)


@lower_op.register
def broadcast_to(op: BroadcastTo, x: Tensor) -> Tensor:
    if needs_kernel():
        own = (0 if n == 1 else step for n, step in zip(x.shape, strides_of(x.shape), strict=True))
        return strided(x, op.shape, 0, (*[0] * (len(op.shape) - len(x.shape)), *own))
    loops = Loops(op.shape)
    return loops.map(lambda same: same, loops.broadcast(x), dtype=x.dtype)


@lower_op.register
def pad(op: Pad, x: Tensor) -> Tensor:
    if op.mode == "constant":
        return surrounded(x, op.padding, filling(op.value, op.result.type).view(x.dtype).item())
    repeated = int(op.mode == "symmetric")

    def source(axis: int) -> Expr:
        index = position(axis) - op.padding[axis][0]
        if not any(op.padding[axis]):
            return index
        index = index.maximum(-repeated - index)
        return index.minimum(2 * (x.shape[axis] - 1) + repeated - index)

    def mirror() -> Expr:
        return element(x, *map(source, range(len(x.shape))))

    return Loops(op.result.shape).map(mirror, dtype=x.dtype)
