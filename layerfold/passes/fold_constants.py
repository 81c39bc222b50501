"""Computing at compile time what does not depend on the inputs."""

from typing import cast

import numpy as np

from layerfold.dialect import (
    Assertion,
    Cast,
    Constant,
    Measurement,
    Op,
    Sizes,
    Value,
    constant_value,
    rule,
)
from layerfold.reference.folding import as_constants
from layerfold.reference.sizes import as_layer, may_hold_sizes, on_sizes
from layerfold.support.signature import Array


@rule
def evaluate_constants(op: Op) -> list[Value] | None:
    """f(constant, ...) -> constant, unless that would make the model much larger."""
    return as_constants(op)


@rule
def measurement_as_constant(op: Measurement) -> Value:
    """shape(x), rank(x) -> constant, or sizes."""
    return as_layer(op.result, np.array(op.measure, object))


@rule
def evaluate_sizes(op: Op) -> Value | None:
    """f(sizes, constant, ...) -> sizes, for the arithmetic that is done on shapes."""
    if isinstance(op, Cast) or not any(isinstance(x.producer, Sizes) for x in op.operands):
        return None
    operands = []
    for x in op.operands:
        if not isinstance(x.producer, Constant | Sizes) or not may_hold_sizes(x):
            return None
        known = constant_value(x)
        operands.append(on_sizes(x.producer, []) if known is None else known.astype(object))
    found = on_sizes(op, cast(list[Array], operands))
    return None if found is None else as_layer(op.result, found)


@rule
def drop_true_assertion(op: Assertion) -> Value | None:
    """assertion(true) -> true."""
    known = constant_value(op.input)
    return op.input if known is not None and known.all() else None


RULES = (evaluate_constants, drop_true_assertion, measurement_as_constant, evaluate_sizes)
