from layerfold.dialect import Selection
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, position
from layerfold.lowering.portable.registry import lower_op


@lower_op.register
def selection(op: Selection, x: Tensor) -> Tensor:
    ranges = [each if len(each) > 1 else range(each[0], each[0] + 1) for each in op.ranges]
    shape, steps = tuple(map(len, ranges)), tuple(each.step for each in ranges)

    def backwards() -> Expr:
        """A slice's strides must be positive."""
        return element(x, *(position(axis) * r.step + r.start for axis, r in enumerate(ranges)))

    if min(steps, default=1) < 0:
        taken = Loops(shape).map(backwards, dtype=x.dtype)
    else:
        taken = x.slice(tuple(each.start for each in ranges), shape, steps).isolated()
    return taken.reshape(op.result.shape)
