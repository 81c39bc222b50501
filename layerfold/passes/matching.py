"""Questions that many rules ask of a value."""

from typing import TypeVar

from layerfold.dialect import Op, Value, constant_value
from layerfold.support.signature import Array

SomeOp = TypeVar("SomeOp", bound=Op)


def sole(value: Value, kind: type[SomeOp]) -> SomeOp | None:
    """The layer of this kind that makes `value`, if one layer reads it and it is not an output."""
    op = value.producer
    return op if isinstance(op, kind) and value.sole_user else None


def own_constant(value: Value) -> Array | None:
    """The data of a constant that one layer reads. Changing any other would store it twice."""
    return constant_value(value) if value.sole_user else None
