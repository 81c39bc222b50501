"""What post-ops and packing need to know about the processor that runs a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from layerfold.dialect import Activation, MultiplyAccumulate, Op
from layerfold.dialect.types import FLOAT32, INT16, INT32, UINT8, TensorType
from layerfold.lowering.emit import quantization
from layerfold.lowering.emit.dispatch import Buffer
from layerfold.lowering.emit.expressions import Expr, concatenate, where
from layerfold.lowering.halves import stays_in_halves
from layerfold.lowering.kernels.formulas import is_elementwise, is_vectorized
from layerfold.lowering.portable.registry import Formula, formula
from layerfold.numerics.quantization import FixedPoint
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


class VectorIsa:
    """The part of an instruction set that a CPU and a GPU both have."""

    lanes: ClassVar[int] = 4
    """The accumulators in a vector."""
    narrowed_at_once: ClassVar[int] = 4
    """The vectors of accumulators that best become codes together."""
    reads_memory: ClassVar[bool] = True
    """Whether a multiply-add can take an operand from memory, so that a spill costs little."""
    converts_slowly: ClassVar[bool] = False
    """Whether adding `ROUNDER` is a quicker way between floats and integers."""
    floats: ClassVar[Product] = Product(FLOAT32, FLOAT32, FLOAT32, temporaries=1)
    integers: ClassVar[Product] = Product(INT16, INT16, INT32, temporaries=1)

    @property
    def most_tensors(self) -> int:
        """That a layer and its post-ops may read: a dispatch can bind only so many."""
        return 5

    def can_follow(self, op: Op) -> bool:
        """Whether it can compute this layer among the post-ops of another."""
        return is_vectorized(op) or (is_elementwise(op) and stays_in_halves(op))

    def formula(self, op: Op) -> Formula | None:
        """Of a post-op. One that has none is a table."""
        if isinstance(op, Activation) and op.bounds and op.result.type.is_float:
            return partial(self.clamp, low=op.bounds[0], high=op.bounds[1])
        return formula(op)

    def product_for(self, op: MultiplyAccumulate) -> Product:
        return self.integers if op.input.type.quantization else self.floats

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
        """For each byte of `narrowed_at_once` vectors, that entry of a table of 256."""
        return table.gather(codes.to(UINT8).to(INT32))

    def code_sum(self, fixed: FixedPoint, first: Expr, second: Expr) -> Expr:
        """Of a vector each of centred codes."""
        return quantization.weighted_sum(fixed, first, second)

    def narrow(self, steps: Sequence[Expr], type: TensorType) -> Expr:
        """Up to `narrowed_at_once` int32 vectors of steps from the zero point, as one of codes."""
        return quantization.saturate(concatenate(steps), type)

    def narrow_small(self, reals: Sequence[Expr], type: TensorType) -> Expr:
        """The same, of steps that are not yet rounded, and whose codes int16 would hold."""
        return self.narrow(list(map(self.round, reals)), type)

    def settled(self, sums: Expr) -> Expr:
        """Float accumulators of which only some lanes will be used."""
        return sums
