"""Computing at compile time what does not depend on the inputs."""

from layerfold.dialect import Op, Value, rule
from layerfold.reference.folding import as_constants


@rule
def fold_constants(op: Op) -> list[Value] | None:
    """f(constant, ...) -> constant, unless that would make the model much larger."""
    return as_constants(op)


RULES = (fold_constants,)
