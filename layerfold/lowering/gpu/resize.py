"""The kernel for resizing. It mixes rows first, as the CPU's does."""

from collections.abc import Sequence

from layerfold.dialect import Op, Resize
from layerfold.dialect.types import FLOAT32, INT32
from layerfold.lowering.emit.expressions import INDEX, Expr, Index, as_index
from layerfold.lowering.emit.quantization import centered, saturate
from layerfold.lowering.gpu.family import Family, each_vector
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.gpu.nests import unravelled
from layerfold.lowering.kernels.formulas import BYTES
from layerfold.lowering.portable.resize import mixed, sample, sample_step
from layerfold.numerics.resize import samples
from layerfold.support.dimensions import is_open


class Resample(Family[Resize, None]):
    name = "resize"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        return isinstance(op, Resize) and op.input.type.dtype in (FLOAT32, INT32, *BYTES)

    def emit(self) -> None:
        op, type = self.op, self.op.input.type
        with each_vector(self.shader, op.result.shape) as (pixel, channel, lanes):
            image, y, x = unravelled(pixel, op.result.shape[:3])
            (top, bottom, down), (left, right, across) = self._sample(1, y), self._sample(2, x)

            def cell(row: Expr, column: Expr) -> Expr:
                place = (row.to(INDEX) + image * op.image[1]) * op.image[2] + column.to(INDEX)
                return (self.x.at(place) + channel).load(lanes)

            def blend(column: Expr) -> Expr:
                a, b = (centered(cell(row, column), type).to(FLOAT32) for row in (top, bottom))
                return mixed(a, b, down.splat(lanes))

            if op.method == "nearest":
                result = cell(top, left)
            else:
                result = mixed(blend(left), blend(right), across.splat(lanes))
                result = saturate(self.isa.round(result), type) if type.quantization else result
            self.post_ops.store(result, pixel, channel)

    def _sample(self, axis: int, index: Index) -> Sequence[Expr]:
        op = self.op
        if not is_open((op.image[axis], op.size[axis - 1])):
            return [self.shader.constant(table)[index] for table in samples(op, axis)]
        # A GPU divides less exactly, which would decide a tie otherwise.
        step = self.shader.from_host(lambda: sample_step(op, axis).view(INT32))
        return sample(op, axis, as_index(index), step.view(FLOAT32))
