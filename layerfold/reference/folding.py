"""Which ops are computed at compile time."""

from layerfold.dialect import Marker, Merge, Op, StandIn, Switch, Value, constant_value
from layerfold.reference.interpreter import evaluate_op

# Results may take four times their operands' space, as dequantized weights do, or this many bytes.
_GROWTH, _SMALL = 4, 4096


def as_constants(op: Op) -> list[Value] | None:
    """Constants for the results of `op`, if its operands are known and they are not much larger."""
    known = []
    for operand in op.operands:
        if (array := constant_value(operand)) is None:
            return None
        known.append(array)
    if not known or isinstance(op, Marker | Merge | StandIn | Switch) or len(op.mlir.regions):
        return None
    types = [result.type for result in op.results]
    size = sum(type.size * type.dtype.itemsize for type in types)
    if size > max(_GROWTH * sum(array.nbytes for array in known), _SMALL):
        return None
    arrays = zip(evaluate_op(op, known), types, strict=True)
    return [op.network.constant(array, name=op.name, result=type) for array, type in arrays]
