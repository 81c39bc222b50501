from layerfold.dialect import Selection
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.nests import box, needs_kernel
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Loops, element, position
from layerfold.lowering.portable.registry import lower_op


@lower_op.register
def selection(op: Selection, x: Tensor) -> Tensor:
    starts, shape = (tuple(span[place] for span in op.spans) for place in (0, 1))
    steps = tuple(1 if span.length == 1 else span.step for span in op.spans)

    def backwards() -> Expr:
        """A slice's strides must be positive."""
        return element(x, *(position(axis) * steps[axis] + n for axis, n in enumerate(starts)))

    if min(steps, default=1) < 0 and not needs_kernel():
        taken = Loops(shape).map(backwards, dtype=x.dtype)
    else:
        taken = box(x, starts, shape, steps).isolated()
    return taken.reshape(op.result.shape)
