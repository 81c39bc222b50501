from layerfold.dialect import Resize
from layerfold.lowering.expressions import Expr
from layerfold.lowering.numerics import from_real, to_real
from layerfold.lowering.portable.generic import Access, Loops, element, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.lowering.tensors import Tensor
from layerfold.reference.resize import samples


@lower_op.register
def resize(op: Resize, x: Tensor) -> Tensor:
    type, loops = op.result.type, Loops(op.result.shape)
    down, across = (
        [Access(Tensor.constant(table), [loops.outer[axis]]) for table in samples(op, axis)]
        for axis in (1, 2)
    )

    def pixel(row: Expr, column: Expr) -> Expr:
        return element(x, position(0), row, column, position(3))

    def bilinear(top: Expr, bottom: Expr, dy: Expr, left: Expr, right: Expr, dx: Expr) -> Expr:
        def along(row: Expr) -> Expr:
            first, second = (to_real(pixel(row, column), type) for column in (left, right))
            return first * (1 - dx) + second * dx

        return from_real(along(top) * (1 - dy) + along(bottom) * dy, type)

    if op.method == "nearest":
        return loops.map(pixel, down[0], across[0], dtype=type.dtype)
    return loops.map(bilinear, *down, *across, dtype=type.dtype)
