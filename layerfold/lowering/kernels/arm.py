"""AArch64."""

import math
from typing import ClassVar

from layerfold.dialect.types import FLOAT32, INT8, INT32
from layerfold.lowering.expressions import Expr, intrinsic
from layerfold.lowering.kernels.instruction_set import InstructionSet, Product


class NeonDotprod(InstructionSet):
    """NEON with `sdot`. LLVM folds a broadcast lane into the by-element `sdot` and `fmla`."""

    features = ("dotprod",)
    registers = 32
    steps_per_load = 4
    vectors_per_load = 4
    floats: ClassVar[Product] = Product(FLOAT32, FLOAT32, FLOAT32)
    integers: ClassVar[Product] = Product(INT8, INT8, INT32, depth=4)

    def fma(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return weights.apply("vector.fma", activations, sums)

    def dot(self, sums: Expr, activations: Expr, weights: Expr) -> Expr:
        return intrinsic("llvm.aarch64.neon.sdot", [sums, weights, activations], INT32, self.lanes)

    def round(self, x: Expr) -> Expr:
        return intrinsic("llvm.aarch64.neon.fcvtns", [x], INT32, self.lanes)

    def clamp(self, x: Expr, low: float, high: float) -> Expr:
        """Here it is `fmax` and `fmin` that keep a NaN in one instruction."""
        x = x.maximum(low) if low > -math.inf else x
        return x.minimum(high) if high < math.inf else x
