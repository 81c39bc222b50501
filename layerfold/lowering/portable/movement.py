from layerfold.dialect import Concat, Pad, Permutation, Reshape
from layerfold.lowering.expressions import Expr
from layerfold.lowering.portable.generic import Access, Loops, element, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.numerics import from_real


@lower_op.register
def reshape(op: Reshape, x: Tensor) -> Tensor:
    return x.reshape(op.shape)


@lower_op.register
def permutation(op: Permutation, x: Tensor) -> Tensor:
    loops = Loops(op.result.shape)
    read = Access(x, [loops.outer[op.order.index(axis)] for axis in range(len(x.shape))])
    return loops.map(lambda same: same, read, dtype=x.dtype)


@lower_op.register
def concat(op: Concat, *inputs: Tensor) -> Tensor:
    result = op.result.type
    joined, axis = Tensor.empty(result.shape, result.dtype), result.normalize(op.axis)
    starts = [0] * result.rank
    for part in inputs:
        joined = joined.with_part(tuple(starts), part)
        starts[axis] += part.shape[axis]
    return joined


@lower_op.register
def pad(op: Pad, x: Tensor) -> Tensor:
    if op.mode == "constant":
        return x.pad(op.padding, from_real(op.value, op.result.type).item())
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
