from layerfold.dialect import Bitwise, Comparison, LogicalBinary, Select, Value, rule
from layerfold.dialect.types import INT64
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import write


@write.register
def comparison(op: Comparison, graph: Graph, a: Edge, b: Edge) -> Edge:
    if op.operation == "not_equal":
        return a.apply("IsNaN") if a is b and op.left.type.is_float else a.equals(b).apply("Not")
    return a.apply(op.operation.title().replace("_", "Or"), b)


@write.register
def logical_binary(op: LogicalBinary, graph: Graph, a: Edge, b: Edge) -> Edge:
    return a.apply(op.operation.title(), b)


@write.register
def bitwise(op: Bitwise, graph: Graph, a: Edge, b: Edge) -> Edge:
    if not op.operation.endswith("shift"):
        return a.apply(f"Bitwise{op.operation.title()}", b)
    x, count = a.cast(INT64), b.cast(INT64)
    is_within = (count >= 0) & (count < 63 + (op.operation == "left_shift"))
    count = is_within.where(count, 0)
    if op.operation == "left_shift":
        return is_within.where(x << count, 0).cast(a.dtype)
    return is_within.where(x >> count, x >> 63).cast(a.dtype)


@rule
def select_by_nan(op: Select) -> Value | None:
    """select(x == x, a, b) -> select(x != x, b, a), by which tools recognize an attention."""
    test = op.condition.producer
    if not isinstance(test, Comparison) or test.operation != "equal" or test.left != test.right:
        return None
    is_nan = op.network.rebuild(test, operation="not_equal").result
    return op.network.select(is_nan, op.otherwise, op.chosen)


@write.register
def select(op: Select, graph: Graph, condition: Edge, chosen: Edge, otherwise: Edge) -> Edge:
    return condition.where(chosen, otherwise)


RULES = (select_by_nan,)
