"""What a kernel needs to know about a CPU. The base class uses only plain `vector` operations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from layerfold.dialect import MultiplyAccumulate, TensorType
from layerfold.dialect.types import FLOAT32, INT16, INT32, UINT8
from layerfold.lowering.emit import quantization
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, concatenate, shuffle, where
from layerfold.support.signature import DType


@dataclass(frozen=True)
class Product:
    """A multiply-add, which adds `depth` neighbouring products into each accumulator.

    It needs `temporaries` registers besides those of its operands. If it takes two `pixels`, a
    vector of accumulators has half as many channels, of each. MR is at most `most_mr`: more would
    save almost no loads, and only make more code.
    """

    activation: DType
    weight: DType
    accumulator: DType
    depth: int = 1
    temporaries: int = 0
    pixels: int = 1
    most_mr: int = 12


class InstructionSet:
    """For any CPU with 128-bit vectors. A subclass overrides what its CPU does better."""

    architecture: ClassVar[str | None] = None
    features: ClassVar[tuple[str, ...]] = ()
    lanes: ClassVar[int] = 4
    """The accumulators in a vector."""
    registers: ClassVar[int] = 16
    accumulators_in_flight: ClassVar[int] = 8
    """The independent accumulators that hide a multiply-add's latency: 4 cycles, on 2 pipes."""
    steps_per_load: ClassVar[int] = 1
    """Above 1, a multiply-add can take any lane of a register, so one load serves several."""
    vectors_per_load: ClassVar[int] = 2
    """The vectors of accumulators that are best fed by one load of 8-bit channels."""
    reads_memory: ClassVar[bool] = True
    """Whether a multiply-add can take an operand from memory, so that a spill costs little."""
    floats: ClassVar[Product] = Product(FLOAT32, FLOAT32, FLOAT32, temporaries=1)
    integers: ClassVar[Product] = Product(INT16, INT16, INT32, temporaries=1)

    def suited_to(self, op: MultiplyAccumulate) -> "InstructionSet":
        """Itself, or a variant that is better for this layer."""
        return self

    @property
    def by_pixel(self) -> "InstructionSet":
        """Itself, or a variant whose product takes one pixel."""
        return self

    def product_for(self, op: MultiplyAccumulate) -> Product:
        return self.integers if op.input.type.quantization else self.floats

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

    def round(self, x: Expr) -> Expr:
        """The nearest int32, halves to even, for `abs(x) <= 2**30`. It may saturate at 2**20."""
        return quantization.round_steps(x)

    def clamp(self, x: Expr, low: float, high: float) -> Expr:
        return quantization.clamp(x, low, high)

    def maximum(self, kept: Expr, x: Expr) -> Expr:
        """NaN if either is. On x86 this is half as long as `arith.maximumf`."""
        if x.dtype.kind != "f":
            return kept.maximum(x)
        return where(x.equals(x), where(x > kept, x, kept), x)

    def look_up(self, table: Buffer, codes: Expr) -> Expr:
        """For each of `4 * lanes` bytes, that entry of a table of 256."""
        return table.gather(codes.to(UINT8).to(INT32))

    def narrow(self, steps: Sequence[Expr], type: TensorType) -> Expr:
        """Up to four int32 vectors of steps from the zero point, as one vector of codes."""
        halves = quantization.clamp(concatenate(steps), -(2**15), 2**15 - 1).to(INT16)
        codes = halves.apply("llvm.intr.sadd.sat", type.zero_point)
        return quantization.clamp(codes, *type.limits).to(type.dtype)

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
