"""Arithmetic in float16, for a user who asks for it."""

from layerfold.dialect import (
    Activation,
    Cast,
    Conversion,
    ElementwiseBinary,
    MultiplyAccumulate,
    Op,
)
from layerfold.dialect.types import FLOAT16, FLOAT32
from layerfold.support.signature import DType
from layerfold.targets import AnyTarget


def has_halves(target: AnyTarget) -> bool:
    return not {"fullfp16", "shaderFloat16"}.isdisjoint(target.features)


def stays_in_halves(op: Op) -> bool:
    """Products, and what a kernel fuses after one. All else goes through float32."""
    if any(value.type.dtype != FLOAT16 for value in (*op.operands, *op.results)):
        return False
    if isinstance(op, Activation):
        return op.bounds is not None
    is_sum = isinstance(op, ElementwiseBinary) and op.operation == "add"
    return is_sum or isinstance(op, MultiplyAccumulate)


def widens_halves(op: Op | None) -> bool:
    """What reads its result does better to read the halves."""
    return _converts(op, FLOAT16, FLOAT32)


def narrows_to_halves(op: Op) -> bool:
    return _converts(op, FLOAT32, FLOAT16)


def _converts(op: Op | None, source: DType, result: DType) -> bool:
    if not isinstance(op, Cast | Conversion):
        return False
    return (op.input.type.dtype, op.result.type.dtype) == (source, result)
