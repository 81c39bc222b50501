"""The kernel for elementwise layers that follow no other: it is all post-ops."""

from functools import partial

from layerfold.dialect import Cast, Op
from layerfold.lowering.emit.expressions import Index
from layerfold.lowering.emit.loops import branch
from layerfold.lowering.gpu.family import Family, each_vector
from layerfold.lowering.gpu.isa import ShaderIsa
from layerfold.lowering.halves import widens_halves
from layerfold.support.dimensions import typical


class Elementwise(Family[Op, None]):
    name = "elementwise"

    @classmethod
    def takes(cls, op: Op, isa: ShaderIsa) -> bool:
        """The generic shader fuses a few elements, or a lone widening, with their neighbours."""
        if not isa.can_follow(op) or widens_halves(op) or typical(op.result.type.size) < 16:
            return False
        return not isinstance(op, Cast) or op.input.type.dtype != op.result.type.dtype

    def emit(self) -> None:
        if not self.post_ops.is_flat:
            with each_vector(self.shader, self.op.result.shape) as (pixel, channel, lanes):
                return self._compute(pixel, channel, lanes)
        size = self.op.result.type.size
        whole, rest = size // 4, size % 4
        with self.shader.each(whole + rest) as index:
            vector = partial(self._compute, 0, index * 4, 4)
            if rest == 0:
                return vector()
            return branch(index < whole, vector, partial(self._compute, 0, index + 3 * whole, 1))

    def _compute(self, pixel: Index, channel: Index, lanes: int) -> None:
        self.post_ops.compute({}, pixel, channel, lanes, lanes)
