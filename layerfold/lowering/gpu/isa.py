"""What a kernel needs to know about a GPU."""

from dataclasses import dataclass

from iree.compiler import ir

from layerfold.dialect import DepthwiseConvolution2d, MultiplyAccumulate, Op
from layerfold.dialect.types import INT8, INT16, INT32, UINT8
from layerfold.lowering.emit.expressions import Expr, emit
from layerfold.lowering.halves import narrows_to_halves, widens_halves
from layerfold.lowering.kernels.isa import Product, VectorIsa
from layerfold.lowering.portable.registry import Formula
from layerfold.support.signature import DType
from layerfold.targets import Gpu
from layerfold.targets.vulkan import Limits

_DOT = "shaderIntegerDotProduct"
# Each binding costs a descriptor, and with no more a module suits most devices.
_MOST_BUFFERS = 8


@dataclass(frozen=True)
class ShaderIsa(VectorIsa):
    """With `in_halves`, the user has asked for float16 and conversions need not be exact."""

    gpu: Gpu
    in_halves: bool = False

    narrowed_at_once = 1

    @property
    def buffers(self) -> int:
        """That one shader may bind."""
        return min(self.gpu.limits.storage_buffers, _MOST_BUFFERS)

    @property
    def can_share_weights(self) -> bool:
        """They then take a binding of their own."""
        return self.buffers > Limits().storage_buffers

    @property
    def most_tensors(self) -> int:
        return self.buffers - 2 - self.can_share_weights

    def can_follow(self, op: Op) -> bool:
        return super().can_follow(op) or self._converts(op)

    def formula(self, op: Op) -> Formula | None:
        return (lambda x: x.to(op.result.type.dtype)) if self._converts(op) else super().formula(op)

    def _converts(self, op: Op) -> bool:
        return self.in_halves and (widens_halves(op) or narrows_to_halves(op))

    def product_for(self, op: MultiplyAccumulate) -> Product:
        """Adreno accelerates only the dot products that have an unsigned factor."""
        if (source := op.input.type).is_float:
            return Product(source.dtype, source.dtype, source.dtype)
        if isinstance(op, DepthwiseConvolution2d):
            return Product(source.dtype, INT16, INT32)
        return Product(UINT8 if self.gpu.architecture == "adreno" else INT8, INT8, INT32, depth=4)

    def dot(self, total: Expr, codes: Expr, weights: Expr, dtype: DType) -> Expr:
        """Adds four products, of the `dtype` codes and the int8 weights in two words."""
        if _DOT not in self.gpu.features:
            shifts = range(0, 32, 8)
            terms = (
                (codes >> n).to(dtype).to(INT32) * (weights >> n).to(INT8).to(INT32) for n in shifts
            )
            return sum(terms, total)
        name = "spirv.SDot" if dtype == INT8 else "spirv.SUDot"
        packed = ir.Attribute.parse("#spirv.packed_vector_format<PackedVectorFormat4x8Bit>")
        return total + emit(name, [weights, codes], INT32, None, format=packed)

    def round(self, x: Expr) -> Expr:
        return x.padded(4).apply("spirv.GL.RoundEven")[: len(x)].to(INT32)


def fma(total: Expr, a: Expr, b: Expr) -> Expr:
    return a.apply("vector.fma", b, total) if total.dtype.kind == "f" else total + a * b
