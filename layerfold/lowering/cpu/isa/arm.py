"""AArch64."""

import math
from collections.abc import Sequence
from typing import ClassVar

from iree.compiler import ir

from layerfold.dialect import DepthwiseConvolution2d, MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8
from layerfold.lowering.cpu.isa.instruction_set import InstructionSet
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import (
    INDEX,
    Expr,
    Index,
    as_index,
    concatenate,
    emit,
    intrinsic,
    shuffle,
)
from layerfold.lowering.emit.quantization import ROUNDER, fits_int32
from layerfold.lowering.kernels.isa import Product
from layerfold.numerics.quantization import FixedPoint
from layerfold.support.dimensions import typical


class Neon(InstructionSet):
    """Any AArch64 core. LLVM folds a broadcast lane into the by-element form of a multiply-add."""

    architecture = "aarch64"
    registers = 32
    steps_per_load = 4
    reads_memory = False
    widens_float16 = True
    converts_slowly = True
    # LLVM loads the next step's weights while the last are still in use.
    floats: ClassVar[Product] = Product(FLOAT32, FLOAT32, FLOAT32, temporaries=2)
    # `smlal` takes a lane only from the lower 16 registers, which LLVM also gives to sums.
    integers: ClassVar[Product] = Product(INT16, INT16, INT32, temporaries=4, most_mr=8)

    def suited_to(self, op: MultiplyAccumulate) -> InstructionSet:
        return NeonHalves(self.core) if op.input.type.dtype == FLOAT16 else self

    def fma(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return weights.apply("vector.fma", activations, sums)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return sums + intrinsic(
            "llvm.aarch64.neon.smull", [weights, activations], INT32, self.lanes
        )

    def anew(self, place: Index) -> Index:
        """A copy takes the vector unit, and a load does not. Only a core that is in order waits."""
        if self.core.pipeline:
            return place
        fields = {"asm_string": "", "constraints": "=r,0", "has_side_effects": ir.UnitAttr.get()}
        return emit("llvm.inline_asm", [as_index(place).to(INT64)], INT64, None, **fields).to(INDEX)

    def code_sum(self, fixed: FixedPoint, first: Expr, second: Expr) -> Expr:
        """One instruction adds the half and shifts."""
        if not fits_int32(fixed):
            return super().code_sum(fixed, first, second)
        total = first.to(INT32) * fixed.multipliers[0] + second.to(INT32) * fixed.multipliers[1]
        shift = total.like(-fixed.shift)
        return intrinsic("llvm.aarch64.neon.srshl", [total, shift], INT32, self.lanes)

    def round(self, x: Expr) -> Expr:
        return intrinsic("llvm.aarch64.neon.fcvtns", [x], INT32, self.lanes)

    def clamp(self, x: Expr, low: float, high: float) -> Expr:
        """Here it is `fmax` and `fmin` that keep a NaN in one instruction."""
        x = x.maximum(low) if low > -math.inf else x
        return x.minimum(high) if high < math.inf else x

    def maximum(self, kept: Expr, x: Expr) -> Expr:
        return kept.maximum(x)

    def look_up(self, table: Buffer, codes: Expr) -> Expr:
        """A quarter of the table at a time. `tbx` keeps a lane whose index is out of its range."""
        found: list[Expr] = []
        for first in range(0, 256, 64):
            entries = [(table + first + start).load(16) for start in range(0, 64, 16)]
            name = f"llvm.aarch64.neon.{'tbx4' if found else 'tbl4'}"
            found = [intrinsic(name, [*found, *entries, codes.to(UINT8) ^ first], table.dtype, 16)]
        return found[0]

    def narrow(self, steps: Sequence[Expr], type: TensorType) -> Expr:
        def codes(pair: Sequence[Expr]) -> Expr:
            halves = [intrinsic("llvm.aarch64.neon.sqxtn", [each], INT16, 4) for each in pair]
            joined = concatenate(halves).padded(8)
            if type.zero_point:
                joined = joined.apply("llvm.intr.sadd.sat", type.zero_point)
            return _saturated(joined, type)

        return concatenate([codes(steps[first : first + 2]) for first in range(0, len(steps), 2)])

    def narrow_small(self, reals: Sequence[Expr], type: TensorType) -> Expr:
        """One addition rounds, and adds the zero point. An odd one would send ties the wrong way.

        Fused with the product before it, that addition would round differently.
        """
        odd, pieces = type.zero_point % 2, []
        sums = [(self.settled(x) + (ROUNDER + type.zero_point - odd)).view(INT16) for x in reals]
        for first in range(0, len(sums), 2):
            pair = sums[first : first + 2]
            codes = shuffle(pair[0], pair[-1], range(0, 16, 2))
            pieces.append(_saturated(codes + 1 if odd else codes, type))
        return concatenate(pieces)


class NeonHalves(Neon):
    """Accumulators in float16 too, eight to a vector."""

    features = ("fullfp16",)
    lanes = 8
    floats: ClassVar[Product] = Product(FLOAT16, FLOAT16, FLOAT16, temporaries=2)

    def clamp(self, x: Expr, low: float, high: float) -> Expr:
        """IREE widens `arith.maximumf` on float16, and crashes if that is of a vector."""
        x = x.apply("llvm.intr.maximum", low) if low > -math.inf else x
        return x.apply("llvm.intr.minimum", high) if high < math.inf else x


class NeonDotprod(Neon):
    """`sdot` adds four products of bytes into each lane."""

    features: ClassVar[tuple[str, ...]] = ("dotprod",)
    vectors_per_load = 4
    integers: ClassVar[Product] = Product(INT8, INT8, INT32, depth=4, temporaries=4)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return intrinsic("llvm.aarch64.neon.sdot", [sums, weights, activations], INT32, self.lanes)

    def interleave(self, rows: Sequence[Expr], depth: int) -> Expr:
        """Bytes, and then pairs of them. Seen as one shuffle, it would become slow `tbl`s."""
        size, quads = min(len(rows[0]), 8), []
        for start in range(0, len(rows[0]), size):
            low, *high = (
                _zipped(two[0], two[1], start, size).view(INT16)
                if two[1:]
                else two[0][start : start + size].to(UINT8).to(INT16)
                for two in (rows[:2], rows[2:])
                if two
            )
            # To widen `low` would do as well, but IREE miscompiles an extension of a bitcast.
            pairs = (_zipped(low, (high or [low])[0], half, 4) for half in range(0, size, 4))
            quads += [each.view(rows[0].dtype) for each in pairs]
        return concatenate(quads)


class NeonI8mm(NeonDotprod):
    """`smmla` multiplies eight bytes of two pixels by those of two channels."""

    features = ("dotprod", "i8mm")
    steps_per_load = 2
    integers: ClassVar[Product] = Product(INT8, INT8, INT32, depth=8, temporaries=2, pixels=2)

    def suited_to(self, op: MultiplyAccumulate) -> InstructionSet:
        is_matrix = typical(op.result.type.size) > typical(op.result.shape[-1]) and not isinstance(
            op, DepthwiseConvolution2d
        )
        return self if is_matrix and op.input.type.quantization else self.by_pixel.suited_to(op)

    @property
    def by_pixel(self) -> InstructionSet:
        return NeonDotprod(self.core)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return intrinsic("llvm.aarch64.neon.smmla", [sums, activations, weights], INT32, self.lanes)

    def paired(self, first: Expr, second: Expr) -> list[Expr]:
        words = first.view(INT64), second.view(INT64)
        count = len(words[0])
        return [shuffle(*words, [half, count + half]).view(first.dtype) for half in range(count)]


def _saturated(codes: Expr, type: TensorType) -> Expr:
    name = "sqxtn" if type.dtype == INT8 else "sqxtun"
    return intrinsic(f"llvm.aarch64.neon.{name}", [codes], type.dtype, 8)


def _zipped(first: Expr, second: Expr, start: int, count: int) -> Expr:
    lanes = range(start, start + count)
    return shuffle(first, second, [each for lane in lanes for each in (lane, len(first) + lane)])
