"""A rule in ten lines. Try: layerfold opt MODEL --plugin examples/rule.py --check --statistics"""

from layerfold.dialect import Arithmetic, Value, rule


@rule
def product_as_square(op: Arithmetic) -> Value | None:
    """x * x -> square(x), in floats."""
    squares = op.kind == "mul" and op.left == op.right and op.result.type.is_float
    return op.network.activation(op.left, "square") if squares else None
