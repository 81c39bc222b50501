"""IF and WHILE. Where shapes depend on the path taken, that path is found as they are imported."""

from collections.abc import Sequence
from functools import partial

from layerfold.dialect import Conditional, Network, Value, require
from layerfold.dialect.types import BOOL
from layerfold.errors import UnsupportedError
from layerfold.importers.evaluator import Builder
from layerfold.importers.nnapi.model import Model
from layerfold.importers.nnapi.node import Node, Results, converts
from layerfold.importers.refusals import supports

# Each turn of an unrolled loop is a copy of its body.
_MOST_UNROLLED = 256


def _callee(node: Node, place: int) -> Builder:
    model = node.operand(place).value
    assert isinstance(model, Model)
    return partial(node.scope.call, model, node.name)


def _holds(node: Node, condition: Value) -> bool:
    require(condition.type.dtype == BOOL and condition.type.size == 1, "a condition is one bool")
    return bool(node.evaluator.array(condition, "shapes").item())


@converts("IF", "B g g X* > X X*")
def conditional(node: Node) -> Results:
    network, evaluator, condition = node.network, node.evaluator, node.input(0)
    arguments, callees = node.inputs(3), [_callee(node, place) for place in (1, 2)]
    if not evaluator.is_known(condition):
        branches = [evaluator.subgraph(network, (), arguments, each) for each in callees]
        if len({tuple(y.shape for y in each.sinks) for each in branches}) == 1:
            passed = evaluator.passed(arguments)
            return network.build(Conditional, condition, passed, *branches).results
    return callees[not _holds(node, condition)](network, arguments)


@converts("WHILE", "g g X X* > X X*")
def while_loop(node: Node) -> Results:
    model, arguments = node.operand(1).value, node.inputs(2)
    assert isinstance(model, Model)
    count, (condition, body) = len(model.output_indexes), (_callee(node, i) for i in (0, 1))
    require(count <= len(arguments), "its body gives more than it takes")
    values, read = arguments[:count], arguments[count:]

    def keeping_shapes(inner: Network, given: list[Value]) -> Sequence[Value]:
        results = body(inner, given)
        supports(all(y.shape == x.shape for x, y in zip(given, results, strict=False)), "")
        return results

    try:
        return node.evaluator.loop(
            values, read, condition, keeping_shapes, node.name, node.scope.loop_limit
        )
    except UnsupportedError:
        for _ in range(_MOST_UNROLLED + 1):
            if not _holds(node, condition(node.network, values + read)[0]):
                return values
            values = list(body(node.network, values + read))
    raise UnsupportedError(f"whose shapes change, for more than {_MOST_UNROLLED} turns")
