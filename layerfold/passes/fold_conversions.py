"""Rules that remove conversions which change no value."""

import numpy as np

from layerfold.dialect import Conversion, Dequantize, Quantize, Value, rule
from layerfold.dialect.types import FLOAT32, HALVES
from layerfold.support.signature import DType

# Between these scales, dequantizing a code of 16 bits neither overflows nor underflows.
_SAFE_SCALES = 1e-30, 1e30


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow == wide or wide in HALVES:
        return narrow == wide
    if wide == FLOAT32:
        return narrow.itemsize <= 2
    return narrow.kind in "biu" and np.can_cast(narrow, wide)


@rule
def identity_conversion(op: Conversion | Quantize) -> Value | None:
    """cast(x), quantize(x) -> x, when the type stays."""
    return op.input if op.input.type == op.result.type else None


@rule
def inverse_conversions(op: Conversion) -> Value | None:
    """narrow(widen(x)) -> x. The other order rounds, and stays."""
    inner = op.input.producer
    widens = isinstance(inner, Dequantize) and inner.input.type.is_float
    if not inner or not (widens or isinstance(inner, Conversion)):
        return None
    (x,) = inner.operands
    return x if x.type == op.result.type and _holds(op.input.type.dtype, x.type.dtype) else None


@rule
def inverse_quantization(op: Quantize) -> Value | None:
    """quantize(dequantize(x)) -> x, when the quantization is the same."""
    inner, type = op.input.producer, op.result.type
    if not isinstance(inner, Dequantize) or inner.input.type != type:
        return None
    safe = _SAFE_SCALES[0] < type.scales.min() and type.scales.max() < _SAFE_SCALES[1]
    return inner.input if safe and op.input.type.dtype == FLOAT32 else None


RULES = (identity_conversion, inverse_conversions, inverse_quantization)
