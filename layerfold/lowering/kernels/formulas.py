"""Which elementwise layers a kernel can compute on vectors."""

import numpy as np

from layerfold.dialect import Cast, Dequantize, ElementwiseBinary, Op, Prelu, Quantize
from layerfold.dialect.types import FLOAT32, INT8, INT32, UINT8
from layerfold.lowering.portable.registry import formula
from layerfold.numerics.elementwise import UnaryFunction, code_table
from layerfold.support.signature import Array

BYTES = (INT8, UINT8)
# On vectors, the others are long or become library calls.
_OPERATIONS = ("add", "sub", "mul", "div", "maximum", "minimum", "squared_difference")


def is_elementwise(op: Op) -> bool:
    if isinstance(op, ElementwiseBinary):
        return op.operation in _OPERATIONS
    return isinstance(op, Cast | Dequantize | UnaryFunction | Prelu | Quantize)


def is_vectorized(op: Op) -> bool:
    types = [x.type for x in (*op.operands, *op.results)]
    is_plain = all(t.dtype in (FLOAT32, INT32, *BYTES) and t.axis is None for t in types)
    return is_plain and is_elementwise(op)


def needs_table(op: Op) -> bool:
    return isinstance(op, UnaryFunction) and is_vectorized(op) and formula(op) is None


def byte_table(op: Op) -> Array:
    """The result for each code, by its bits."""
    assert isinstance(op, UnaryFunction)
    return np.roll(code_table(op), op.input.type.limits[0]).astype(op.result.type.dtype)
