"""x86-64."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import ClassVar

import numpy as np

from layerfold.dialect import DepthwiseConvolution2d, MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT32, INT8, INT16, INT32, UINT8
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import (
    Expr,
    concatenate,
    constant,
    intrinsic,
    shuffle,
    where,
)
from layerfold.lowering.emit.functions import near_exp2
from layerfold.lowering.kernels.factors import can_pack, centered_weights
from layerfold.lowering.kernels.isa import Product
from layerfold.support.signature import DType

_PACKS = {INT16: "packssdw", INT8: "packsswb", UINT8: "packuswb"}


class _X86(InstructionSet):
    """Shuffles across 128-bit segments are slow, but a load can widen bytes to 32-bit lanes."""

    architecture = "x86_64"
    vectors_per_load = 1
    floats: ClassVar[Product] = Product(FLOAT32, FLOAT32, FLOAT32)
    pack_intrinsic: ClassVar[str]

    def fma(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return activations.apply("vector.fma", weights, sums)

    def pack(self, first: Expr, second: Expr, dtype: DType) -> Expr:
        """Saturate to half the width. Each 128-bit segment has `first`'s, then `second`'s."""
        name = self.pack_intrinsic.format(_PACKS[dtype])
        return intrinsic(name, [first, second], dtype, 2 * len(first))

    def look_up(self, table: Buffer, codes: Expr) -> Expr:
        """Sixteen entries at a time. `pshufb` gives 0 where an index has its top bit set."""
        found, name = [], self.pack_intrinsic.format("pshuf.b")
        for first in range(0, 256, 16):
            indices = (codes.to(UINT8) - first).apply("llvm.intr.uadd.sat", 0x70)
            entries = (table + first).load(16).padded(len(codes))
            found.append(intrinsic(name, [entries, indices], table.dtype, len(codes)))
        return reduce(or_, found)

    def narrow(self, steps: Sequence[Expr], type: TensorType) -> Expr:
        def halves(pair: Sequence[Expr]) -> Expr:
            packed, zero = self.pack(pair[0], pair[-1], INT16), type.zero_point
            return packed.apply("llvm.intr.sadd.sat", zero) if zero else packed

        low = halves(steps[:2])
        words = self.pack(low, halves(steps[2:]) if steps[2:] else low, type.dtype).view(INT32)
        # Each segment now has one word from each vector. One shuffle puts them all in order.
        order = [word for vector in range(len(steps)) for word in range(vector, self.lanes, 4)]
        return words[order].view(type.dtype)


class Avx2(_X86):
    """Multiplies pairs of 16-bit numbers: `vpmaddubsw` would saturate on weights of 8 bits."""

    features: ClassVar[tuple[str, ...]] = ("avx2", "fma")
    widens_float16 = True
    lanes = 8
    integers: ClassVar[Product] = Product(INT16, INT16, INT32, depth=2, temporaries=1)
    pack_intrinsic = "llvm.x86.avx2.{}"
    pairs_intrinsic = "llvm.x86.avx2.pmadd.ub.sw"

    def suited_to(self, op: MultiplyAccumulate) -> InstructionSet:
        variant = {Avx2: Avx2Pairs, Avx512: Avx512Pairs}.get(type(self))
        return variant() if variant and _cannot_saturate(op) else self

    def code_product(self, bits: int) -> Product:
        return Product(INT8, UINT8, INT16, depth=4, temporaries=1) if bits < 8 else self.integers

    def code_dot(self, sums: Expr, activations: Expr, codes: Expr) -> Expr:
        if sums.dtype == INT32:
            return self.dot(sums, activations, codes)
        return sums + intrinsic(self.pairs_intrinsic, [codes, activations], INT16, len(sums))

    def code_sums(self, sums: Expr) -> Expr:
        if sums.dtype == INT32:
            return sums
        return self.dot(constant(0, INT32, self.lanes), sums, sums.like(1))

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


class Avx512(Avx2):
    """AVX2's arithmetic in twice as many registers of twice the width."""

    features: ClassVar[tuple[str, ...]] = ("avx512bw", "avx512dq", "avx512vl")
    lanes = 16
    registers = 32
    pack_intrinsic = "llvm.x86.avx512.{}.512"
    pairs_intrinsic = "llvm.x86.avx512.pmaddubs.w.512"

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return sums + intrinsic("llvm.x86.avx512.pmaddw.d.512", [activations, weights], INT32, 16)

    def round(self, x: Expr) -> Expr:
        all_lanes, current_rounding = constant(-1, INT16), constant(4, INT32)
        operands = [x, constant(0, INT32, 16), all_lanes, current_rounding]
        return intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", operands, INT32, 16)

    def exp2(self, x: Expr) -> Expr:
        """`vreduceps` leaves the fraction, and `vscalefps` takes any exponent."""
        rest = [x.like(0), constant(-1, INT16), constant(4, INT32)]
        name = "llvm.x86.avx512.mask.{}.ps.512"
        fraction = intrinsic(name.format("reduce"), [x, constant(8, INT32), *rest], FLOAT32, 16)
        operands = [near_exp2(fraction), x - fraction, *rest]
        return intrinsic(name.format("scalef"), operands, FLOAT32, 16)


class Avx2Pairs(Avx2):
    """For weights with which `vpmaddubsw` cannot saturate, such as those quantized to 7 bits."""

    integers: ClassVar[Product] = Product(UINT8, INT8, INT32, depth=4, temporaries=2)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        pairs = intrinsic(self.pairs_intrinsic, [activations, weights], INT16, 2 * self.lanes)
        return super().dot(sums, pairs, pairs.like(1))


class Avx512Pairs(Avx2Pairs, Avx512):
    pass


def _cannot_saturate(op: MultiplyAccumulate) -> bool:
    """Whether any two neighbouring weights of a matrix product, times 255, fit int16."""
    if isinstance(op, DepthwiseConvolution2d) or not op.input.type.quantization or not can_pack(op):
        return False
    weights = centered_weights(op)
    sizes = np.abs(weights.reshape(len(weights), -1).astype(INT16))
    return bool(sizes.max() < 128 and (sizes[:, 1:] + sizes[:, :-1]).max(initial=0) <= 128)


class Avx512Vnni(Avx512):
    """`vpdpbusd` multiplies unsigned activations by signed weights."""

    features: ClassVar[tuple[str, ...]] = (*Avx512.features, "avx512vnni")
    integers: ClassVar[Product] = Product(UINT8, INT8, INT32, depth=4)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return intrinsic("llvm.x86.avx512.vpdpbusd.512", [sums, activations, weights], INT32, 16)

    def code_product(self, bits: int) -> Product:
        return Product(INT8, UINT8, INT32, depth=4)

    def code_dot(self, sums: Expr, activations: Expr, codes: Expr) -> Expr:
        return self.dot(sums, codes, activations)

    def interleave(self, rows: Sequence[Expr], depth: int) -> Expr:
        words = (row.to(UINT8).to(INT32) << 8 * place for place, row in enumerate(rows))
        return reduce(lambda low, high: low | high, words).view(rows[0].dtype)


class Avx512Vbmi(Avx512Vnni):
    """`vpermi2b` picks bytes from two whole registers."""

    features = (*Avx512Vnni.features, "avx512vbmi")
    vectors_per_load = 2

    def interleave(self, rows: Sequence[Expr], depth: int) -> Expr:
        count, last = len(rows[0]), len(rows) - 1
        return concatenate(rows)[
            [min(row, last) * count + i for i in range(count) for row in range(depth)]
        ]

    def look_up(self, table: Buffer, codes: Expr) -> Expr:
        def half(first: int) -> Expr:
            operands = [(table + first).load(64), codes, (table + first + 64).load(64)]
            return intrinsic("llvm.x86.avx512.vpermi2var.qi.512", operands, table.dtype, 64)

        return where(codes.to(INT8) < 0, half(128), half(0))
