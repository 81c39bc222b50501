import numpy as np

from layerfold.dialect import Bitwise, Comparison, LogicalBinary, Select
from layerfold.numerics.quantization import to_real
from layerfold.reference.interpreter import compute
from layerfold.support.signature import Array


@compute.register
def comparison(op: Comparison, left: Array, right: Array) -> Array:
    compare = getattr(np, op.operation)
    return np.asarray(compare(to_real(left, op.left.type), to_real(right, op.right.type)))


@compute.register
def logical_binary(op: LogicalBinary, left: Array, right: Array) -> Array:
    return np.asarray(left & right if op.operation == "and" else left | right)


@compute.register
def bitwise(op: Bitwise, left: Array, right: Array) -> Array:
    return np.asarray(getattr(np, f"bitwise_{op.operation}")(left, right))


@compute.register
def select(op: Select, condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.where(condition, chosen, otherwise)
