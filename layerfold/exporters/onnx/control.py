from collections.abc import Callable, Sequence

from layerfold.dialect import Conditional, Network, TensorType, WhileLoop
from layerfold.dialect.types import BOOL, INT64
from layerfold.exporters.onnx.graph import Body, Edge, Graph
from layerfold.exporters.onnx.layers import write, write_layers

Typed = tuple[Edge, TensorType]


@write.register
def conditional(op: Conditional, graph: Graph, predicate: Edge, *inputs: Edge) -> list[Edge]:
    def branch(network: Network) -> Body:
        with graph.subgraph() as body:
            for y, result in zip(write_layers(network, graph, inputs), op.results, strict=True):
                graph.output(y, result.type)
        return body

    branches = {"then_branch": branch(op.then), "else_branch": branch(op.otherwise)}
    return graph.nodes("If", [predicate], [y.type.dtype for y in op.results], **branches)


@write.register
def while_loop(op: WhileLoop, graph: Graph, *inputs: Edge) -> list[Edge]:
    """The body reads the values that never change from around it. The limit is left out."""
    pairs = enumerate(zip((network := op.body).sources, network.sinks, strict=True))
    carried = [index for index, (x, y) in pairs if x != y] or [0]

    def whole(values: Sequence[Edge]) -> list[Edge]:
        return list((dict(enumerate(inputs)) | dict(zip(carried, values, strict=True))).values())

    def holds(*values: Edge) -> Edge:
        return write_layers(op.condition, graph, whole(values))[0]

    def turn(*values: Edge) -> list[Edge]:
        following = write_layers(network, graph, whole(values))
        return [following[index] for index in carried]

    return whole(looped(holds, turn, [(inputs[i], op.inputs[i].type) for i in carried]))


def looped(
    holds: Callable[..., Edge], turn: Callable[..., Sequence[Edge]], states: Sequence[Typed]
) -> list[Edge]:
    """While `holds(*states)`, they become `turn(*states)`."""
    first, types = [x for x, _ in states], [TensorType((), BOOL), *(type for _, type in states)]
    with (graph := first[0].graph).subgraph() as body:
        values = turn(*list(map(graph.input, [TensorType((), INT64), *types]))[2:])
        for y, type in zip([holds(*values).reshaped(()), *values], types, strict=True):
            graph.output(y, type)
    inputs = [None, holds(*first).reshaped(()), *first]
    return graph.nodes("Loop", inputs, [x.dtype for x in first], body=body)


def scanned(
    step: Callable[..., Sequence[Edge]],
    states: Sequence[Typed],
    sequences: Sequence[Typed],
    output: TensorType,
) -> list[Edge]:
    """The last states, and then the outputs. Each of `sequences` has the type of one item.

    `step(*states, *items)` gives the next states, and then one `output`.
    """
    graph, types = sequences[0][0].graph, [*(type for _, type in states), output]
    with graph.subgraph() as body:
        made = step(*(graph.input(type) for _, type in (*states, *sequences)))
        for y, type in zip(made, types, strict=True):
            graph.output(y, type)
    inputs, dtypes = [x for x, _ in (*states, *sequences)], [type.dtype for type in types]
    return graph.nodes("Scan", inputs, dtypes, body=body, num_scan_inputs=len(sequences))
