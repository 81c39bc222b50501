from layerfold.dialect import Resize
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.emit.expressions import Expr, constant, where
from layerfold.lowering.emit.quantization import from_real, to_real
from layerfold.lowering.emit.tensors import Tensor
from layerfold.lowering.portable.generic import Access, Loops, element, position
from layerfold.lowering.portable.registry import lower_op
from layerfold.numerics.resize import samples
from layerfold.support.dimensions import is_open, least
from layerfold.support.signature import DType


def sample_step(op: Resize, axis: int) -> Expr:
    inputs, outputs = op.image[axis], op.size[axis - 1]
    ends = least(outputs - 1, int(op.align_corners))
    return constant(inputs - ends, FLOAT32) / constant(outputs - ends, FLOAT32)


def sample(op: Resize, axis: int, index: Expr, step: Expr | None = None) -> tuple[Expr, Expr, Expr]:
    """`samples` for one output, where the sizes are open."""
    inputs, half = op.image[axis], op.half_pixel_centers / 2
    step = sample_step(op, axis) if step is None else step
    place = (index.to(INT32).to(FLOAT32) + half) * step
    if op.method == "nearest":
        whole = place.to(INT32).to(FLOAT32)
        place = where(place >= whole + 0.5, whole + 1, whole) if op.align_corners else whole
    else:
        place -= half
    place = place.maximum(0).minimum(inputs - 1)
    low = place.to(INT32).minimum(inputs - 1)
    fraction = place - low.to(FLOAT32)
    return low, (low + (fraction > 0).to(INT32)).minimum(inputs - 1), fraction


def _tables(op: Resize, axis: int) -> list[Tensor]:
    if not is_open((op.image[axis], op.size[axis - 1])):
        return list(map(Tensor.constant, samples(op, axis)))

    def table(place: int, dtype: DType) -> Tensor:
        loops = Loops(op.size[axis - 1 : axis])
        return loops.map(lambda: sample(op, axis, position(0))[place], dtype=dtype)

    return [table(*each) for each in enumerate((INT32, INT32, FLOAT32))]


@lower_op.register
def resize(op: Resize, x: Tensor) -> Tensor:
    type, loops = op.result.type, Loops(op.result.shape)
    down, across = (
        [Access(table, [loops.outer[axis]]) for table in _tables(op, axis)] for axis in (1, 2)
    )

    def pixel(row: Expr, column: Expr) -> Expr:
        return element(x, position(0), row, column, position(3))

    def bilinear(top: Expr, bottom: Expr, dy: Expr, left: Expr, right: Expr, dx: Expr) -> Expr:
        def along(row: Expr) -> Expr:
            first, second = (to_real(pixel(row, column), type) for column in (left, right))
            return mixed(first, second, dx)

        return from_real(mixed(along(top), along(bottom), dy), type)

    if op.method == "nearest":
        return loops.map(pixel, down[0], across[0], dtype=type.dtype)
    return loops.map(bilinear, *down, *across, dtype=type.dtype)


def mixed(a: Expr, b: Expr, fraction: Expr) -> Expr:
    return a * (1 - fraction) + b * fraction
