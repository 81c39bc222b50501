"""The multiplier that follows a reduction of codes."""

from layerfold.dialect import Reduction
from layerfold.numerics.quantization import FixedPoint, total


def rescaling(op: Reduction) -> FixedPoint:
    """From the sum, maximum or minimum of centred codes to steps of the result."""
    return total(op.result.type, op.input.type, op.count, op.count if op.kind == "mean" else 1)
