"""Computing at compile time what does not depend on the inputs."""

import numpy as np

from layerfold.dialect import Measurement, Op, Value, rule
from layerfold.reference.folding import as_constants


@rule
def evaluate_constants(op: Op) -> list[Value] | None:
    """f(constant, ...) -> constant, unless that would make the model much larger."""
    return as_constants(op)


@rule
def measurement_as_constant(op: Measurement) -> Value:
    """shape(x), rank(x) -> constant."""
    return op.network.constant(np.array(op.measure, op.result.type.dtype))


RULES = (evaluate_constants, measurement_as_constant)
