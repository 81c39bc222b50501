"""Fourier transforms. A complex tensor is floats, with a last axis of 2: real, then imaginary."""

from layerfold.dialect.op import Op, Operand
from layerfold.dialect.types import TensorType, require


class Rfft2d(Op, name="rfft2d"):
    """numpy's `rfft2` of the last two axes, cut or padded with zeros to `size`.

    The result is complex: `[..., size[0], size[1] // 2 + 1, 2]`, with the real part first.
    """

    input: Operand
    size: tuple[int, ...]

    def infer(self) -> TensorType:
        source = self.input.type
        require(source.is_float and source.rank >= 2, f"it needs matrices of floats, not {source}")
        require(len(self.size) == 2 and min(self.size) > 0, "size must be a height and a width")
        return source.with_shape((*source.shape[:-2], self.size[0], self.size[1] // 2 + 1, 2))
