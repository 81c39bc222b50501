"""Which variables a graph uses. In the dialect they are values, passed in and out of subgraphs."""

from collections.abc import Iterator, Mapping, Sequence

from layerfold.dialect import require
from layerfold.importers.tflite.flatbuffer import Operator, Subgraph, Tensor

Variable = str | Tensor
"""A resource variable's name, or a tensor that its operator updates in place."""

Handles = Mapping[Tensor, str]
"""The variable that each resource tensor stands for."""

_CALLS = {
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
    "STABLEHLO_COMPOSITE": ("DecompositionSubgraphIndex",),
    "CALL_ONCE": ("InitSubgraphIndex",),
}


def callees(operator: Operator, subgraphs: Sequence[Subgraph]) -> list[Subgraph]:
    indices = [operator.options.get(option, 0) for option in _CALLS.get(operator.name, ())]
    require(
        all(0 <= index < len(subgraphs) for index in indices), "it calls a graph that is missing"
    )
    return [subgraphs[index] for index in indices]


def arguments(operator: Operator) -> list[Tensor]:
    """What an operator passes to the graphs that it calls."""
    return [each for each in operator.inputs[operator.name == "IF" :] if each]


def passed_on(operator: Operator, callee: Subgraph, handles: Handles) -> Handles:
    pairs = zip(arguments(operator), callee.inputs, strict=False)
    return {inner: handles[outer] for outer, inner in pairs if outer in handles}


def find_handles(graph: Subgraph, given: Handles) -> Handles:
    handles = dict(given)
    for operator in graph.operators:
        if operator.name == "VAR_HANDLE":
            parts = (operator.options.get(part) for part in ("Container", "SharedName"))
            name = b"/".join(filter(None, parts)).decode(errors="replace")
            handles.update(dict.fromkeys(operator.outputs, name))
        elif operator.name == "WHILE":
            pairs = zip(operator.inputs, operator.outputs, strict=False)
            handles.update({after: handles[before] for before, after in pairs if before in handles})
    return handles


def uses(
    operators: Sequence[Operator], handles: Handles, subgraphs: Sequence[Subgraph]
) -> Iterator[tuple[Variable, Tensor]]:
    """Each use of a variable, by these operators or what they call, with a tensor of its type."""
    for operator in operators:
        tensors = [each for each in (*operator.inputs, *operator.outputs) if each]
        yield from ((each, each) for each in tensors if each.is_variable)
        if operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            require(len(tensors) == 2 and tensors[0] in handles, f"{operator.name} has no variable")
            yield handles[tensors[0]], tensors[1]
        for callee in callees(operator, subgraphs):
            inner = find_handles(callee, passed_on(operator, callee, handles))
            yield from uses(callee.operators, inner, subgraphs)
