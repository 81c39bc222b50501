"""What a kernel needs to know about a CPU. The base class uses only plain `vector` operations."""

from collections.abc import Sequence
from typing import ClassVar

from layerfold.dialect import MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT16, INT16, INT32
from layerfold.lowering.cpu.isa.core import Core
from layerfold.lowering.emit import quantization
from layerfold.lowering.emit.expressions import Expr, Index, concatenate, intrinsic, shuffle
from layerfold.lowering.emit.functions import quick_exp2
from layerfold.lowering.kernels.isa import Product, VectorIsa
from layerfold.numerics.halves import narrowest
from layerfold.support.signature import Array, DType


class InstructionSet(VectorIsa):
    """For any CPU with 128-bit vectors. A subclass overrides what its CPU does better."""

    architecture: ClassVar[str | None] = None
    features: ClassVar[tuple[str, ...]] = ()
    registers: ClassVar[int] = 16
    accumulators_in_flight: ClassVar[int] = 8
    """The independent accumulators that hide a multiply-add's latency: 4 cycles, on 2 pipes."""
    steps_per_load: ClassVar[int] = 1
    """Above 1, a multiply-add can take any lane of a register, so one load serves several."""
    vectors_per_load: ClassVar[int] = 2
    """The vectors of accumulators that are best fed by one load of 8-bit channels."""
    widens_float16: ClassVar[bool] = False
    """Whether an instruction does that, and keeps subnormals."""

    def __init__(self, core: Core | None = None) -> None:
        self.core = core or Core()

    @property
    def unroll(self) -> int:
        """The steps in a microkernel's loop. With more, LLVM's own schedule would spill."""
        return max(2, self.steps_per_load) * (2 if self.core.pipeline else 1)

    def exp2(self, x: Expr) -> Expr:
        """Of a vector whose lanes are not above 0."""
        return quick_exp2(x)

    def stored_as(self, weights: Array) -> DType:
        """The narrowest type that holds float weights exactly, and that it widens as it loads."""
        dtype = narrowest(weights)
        return dtype if dtype != FLOAT16 or self.widens_float16 else weights.dtype

    def code_product(self, bits: int) -> Product:
        """For signed activations of 8 bits, and codes of so many, by `code_dot`."""
        return self.integers

    def code_dot(self, sums: Expr, activations: Expr, codes: Expr) -> Expr:
        """Sums that are int16 take up to eight of these."""
        return self.dot(sums, activations, codes)

    def code_sums(self, sums: Expr) -> Expr:
        """What `code_dot` has added up, as int32."""
        return sums

    def suited_to(self, op: MultiplyAccumulate) -> "InstructionSet":
        """Itself, or a variant that is better for this layer."""
        return self

    @property
    def by_pixel(self) -> "InstructionSet":
        """Itself, or a variant whose product takes one pixel."""
        return self

    def widest(self, count: int, most: int) -> int:
        """The lanes of 4, 2 or 1 vectors, up to `most`: as many as `count` elements fill."""
        return self.lanes * next((n for n in (4, 2) if n <= min(most, count // self.lanes)), 1)

    def paired(self, first: Expr, second: Expr) -> list[Expr]:
        """Two pixels' vectors as those of a product that takes both; and, again, back."""
        raise NotImplementedError

    def fma(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        """`vector.fma` would become a library call on a CPU without the instruction."""
        return sums + activations * weights

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        """The multiply-add that `integers` describes."""
        return sums + activations.to(INT32) * weights.to(INT32)

    def narrow(self, steps: Sequence[Expr], type: TensorType) -> Expr:
        halves = quantization.clamp(concatenate(steps), -(2**15), 2**15 - 1).to(INT16)
        codes = halves.apply("llvm.intr.sadd.sat", type.zero_point)
        return quantization.clamp(codes, *type.limits).to(type.dtype)

    def anew(self, place: Index) -> Index:
        """The place of a load that may be made many times, if that is quicker than copies of it."""
        return place

    def settled(self, sums: Expr) -> Expr:
        """LLVM would repeat the loop's last products on fewer lanes, and spill their operands."""
        return intrinsic("llvm.arithmetic.fence", [sums], sums.dtype, len(sums))

    def multiply_add(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return (self.fma if sums.dtype.kind == "f" else self.dot)(sums, activations, weights)

    def broadcast(self, activations: Expr, step: int, depth: int) -> Expr:
        """The `step`th group of `depth` activations, in every lane."""
        if depth == 1:
            return activations[[step] * self.lanes]
        return activations.view(INT32)[[step] * self.lanes].view(activations.dtype)

    def interleave(self, rows: Sequence[Expr], depth: int) -> Expr:
        """Lane `i` of each row, side by side in groups of `depth`. Spare places hold anything."""
        if depth == 1:
            return rows[0]
        half, count = depth // 2, len(rows[0])
        first = self.interleave(rows[:half], half)
        second = self.interleave(rows[half:], half) if rows[half:] else first
        groups = [start + i * half for i in range(count) for start in (0, count * half)]
        return shuffle(first, second, [group + place for group in groups for place in range(half)])
