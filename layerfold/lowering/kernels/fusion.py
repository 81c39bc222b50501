"""Finding the layers that a kernel can apply to its sums before it stores them."""

import math
from collections.abc import Container
from dataclasses import dataclass

from layerfold.dialect import Activation, ElementwiseBinary, Op, Value
from layerfold.lowering.numerics import fits_int32
from layerfold.reference.elementwise import code_bounds, sum_multipliers

Bounds = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)


@dataclass
class Fusion:
    """A kernel's layer, then clamps, then perhaps an add and more clamps.

    Bounds are codes if the layers are quantized. Each layer's result is rounded as if it had been
    stored, so fusing changes no bit.
    """

    ops: list[Op]
    bounds: Bounds = _UNBOUNDED
    add: ElementwiseBinary | None = None
    residual: Value | None = None
    bounds_after_add: Bounds = _UNBOUNDED

    @property
    def result(self) -> Value:
        return self.ops[-1].result


def fuse(op: Op, taken: Container[Op]) -> Fusion:
    """`op` with all that can follow it in its kernel, short of the layers that others have."""
    fusion = Fusion([op])
    if op.result.type.is_integer:
        return fusion
    fusion.bounds = _absorb_clamps(fusion, taken)
    add = fusion.result.sole_user
    if isinstance(add, ElementwiseBinary) and add not in taken and _is_residual(add):
        fusion.add, fusion.residual = add, add.right if add.left == fusion.result else add.left
        fusion.ops.append(add)
        fusion.bounds_after_add = _absorb_clamps(fusion, taken)
    return fusion


def _absorb_clamps(fusion: Fusion, taken: Container[Op]) -> Bounds:
    low, high = _UNBOUNDED
    while isinstance(op := fusion.result.sole_user, Activation) and op not in taken:
        if not (bounds := code_bounds(op) if op.result.type.quantization else op.bounds):
            break
        low, high = (min(max(end, bounds[0]), bounds[1]) for end in (low, high))
        fusion.ops.append(op)
    return low, high


def _is_residual(op: ElementwiseBinary) -> bool:
    if op.operation != "add" or op.left.shape != op.right.shape:
        return False
    if not op.result.type.quantization:
        return True
    narrow = all(value.type.dtype.itemsize == 1 for value in (*op.operands, op.result))
    return narrow and fits_int32(sum_multipliers(op))
