from functools import partial

from layerfold.dialect import Conditional, Network, Value, require
from layerfold.importers.onnx.graph import Named
from layerfold.importers.onnx.node import Node, Results, converts
from layerfold.importers.values import plain


@converts("If", typed=True)
def conditional(node: Node) -> Results:
    """With a known condition, only the branch that is taken is read."""
    scope, evaluator = node.scope, node.evaluator
    graphs = [node.attribute(name) for name in ("then_branch", "else_branch")]
    require(all(graphs), "it needs two branches")
    if node.is_known(0):
        taken = graphs[not node.constant(0, "condition").item()]
        return scope.inside(node.network, dict(scope.values), taken)
    captured = scope.captured(node.proto)

    def branch(index: int, inner: Network, values: list[Value]) -> list[Value]:
        names: dict[str, Named] = dict(zip(captured, values, strict=True))
        return list(map(plain, scope.inside(inner, names, graphs[index])))

    read = list(captured.values())
    branches = [evaluator.subgraph(node.network, (), read, partial(branch, i)) for i in (0, 1)]
    if len({tuple(y.shape for y in each.sinks) for each in branches}) > 1:
        raise evaluator.refusal(node.input(0), "with branches whose results differ in shape")
    return node.network.build(Conditional, node.input(0), evaluator.passed(read), *branches).results
