"""Which ops are computed at compile time."""

from layerfold.dialect import Marker, Op, Value, constant_value
from layerfold.errors import BoundsError
from layerfold.reference.interpreter import evaluate_op, has_reference

# Results may take four times their operands' space, as dequantized weights do, or a few pages.
_GROWTH, _SMALL = 4, 4096
# A chain of layers that each make more elements than they read could still grow without end.
_LARGEST_GROWN = 16 << 20


def as_constants(op: Op) -> list[Value] | None:
    """Constants for the results of `op`, if its operands are known and they are not much larger."""
    known = []
    for operand in op.operands:
        if (array := constant_value(operand)) is None:
            return None
        known.append(array)
    if not known or isinstance(op, Marker) or op.has_effect or not has_reference(op):
        return None
    if op.is_open:
        return None
    types = [result.type for result in op.results]
    limit = max(_GROWTH * sum(array.nbytes for array in known), _SMALL)
    if sum(type.size for type in types) > sum(array.size for array in known):
        limit = min(limit, _LARGEST_GROWN)
    if sum(type.bytes for type in types) > limit:
        return None
    try:
        arrays = zip(evaluate_op(op, known), types, strict=True)
    except BoundsError:  # It is an error only if it runs, and it may be on a branch.
        return None
    return [op.network.constant(array, name=op.name, result=type) for array, type in arrays]
