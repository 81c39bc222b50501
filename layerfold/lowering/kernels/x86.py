"""x86-64."""

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

from layerfold.dialect import TensorType
from layerfold.dialect.types import FLOAT32, INT8, INT32, UINT8
from layerfold.lowering.expressions import INT16, Expr, constant, intrinsic, shuffle
from layerfold.lowering.kernels.instruction_set import InstructionSet, Product


class _X86(InstructionSet):
    """A load can widen bytes to 32-bit lanes, which beats any shuffle across 128-bit halves."""

    vectors_per_load = 1
    floats: ClassVar[Product] = Product(FLOAT32, FLOAT32, FLOAT32)

    def fma(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return activations.apply("vector.fma", weights, sums)


class Avx2(_X86):
    """Multiplies pairs of 16-bit numbers: the 8-bit `vpmaddubsw` would saturate."""

    features = ("avx2", "fma")
    lanes = 8
    integers: ClassVar[Product] = Product(INT16, INT16, INT32, depth=2, temporaries=1)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return sums + intrinsic("llvm.x86.avx2.pmadd.wd", [activations, weights], INT32, 8)

    def interleave(self, rows: Sequence[Expr], depth: int) -> Expr:
        low = rows[0].to(INT32).view(INT16)
        if not rows[1:]:
            return low
        high = (rows[1].to(INT32) << 16).view(INT16)
        return shuffle(low, high, [lane + lane % 2 * len(low) for lane in range(len(low))])

    def round(self, x: Expr) -> Expr:
        return intrinsic("llvm.x86.avx.cvt.ps2dq.256", [x], INT32, 8)

    def narrow(self, steps: Sequence[Expr], type: TensorType) -> Expr:
        """Each pack works within 128-bit halves; one shuffle at the end puts all in order."""

        def halves(pair: Sequence[Expr]) -> Expr:
            packed = intrinsic("llvm.x86.avx2.packssdw", [pair[0], pair[-1]], INT16, 16)
            return (
                packed.apply("llvm.intr.sadd.sat", type.zero_point) if type.zero_point else packed
            )

        low = halves(steps[:2])
        high = halves(steps[2:]) if steps[2:] else low
        pack = "llvm.x86.avx2.packuswb" if type.dtype == UINT8 else "llvm.x86.avx2.packsswb"
        words = intrinsic(pack, [low, high], type.dtype, 32).view(INT32)
        return words[[0, 4, 1, 5, 2, 6, 3, 7][: 2 * len(steps)]].view(type.dtype)


class Avx512Vnni(_X86):
    """`vpdpbusd` multiplies unsigned activations by signed weights."""

    features = ("avx512bw", "avx512vl", "avx512vnni")
    lanes = 16
    registers = 32
    integers: ClassVar[Product] = Product(UINT8, INT8, INT32, depth=4)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return intrinsic("llvm.x86.avx512.vpdpbusd.512", [sums, activations, weights], INT32, 16)

    def interleave(self, rows: Sequence[Expr], depth: int) -> Expr:
        words = (row.to(UINT8).to(INT32) << 8 * place for place, row in enumerate(rows))
        return reduce(lambda low, high: low | high, words).view(rows[0].dtype)

    def round(self, x: Expr) -> Expr:
        all_lanes, current_rounding = constant(-1, INT16), constant(4, INT32)
        operands = [x, constant(0, INT32, 16), all_lanes, current_rounding]
        return intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", operands, INT32, 16)
