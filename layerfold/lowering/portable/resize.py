from layerfold.dialect import Resize
from layerfold.lowering.emit.expressions import Expr
from layerfold.lowering.emit.quantization import from_real, to_real
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, element, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.resize import samples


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
