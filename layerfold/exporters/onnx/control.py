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

    def holds(values: Sequence[Edge]) -> Edge:
        return write_layers(op.condition, graph, values)[0].reshaped(())

    network, values, flag = op.body, list(inputs), TensorType((), BOOL)
    pairs = enumerate(zip(network.sources, network.sinks, strict=True))
    carried = {index: x.type for index, (x, y) in pairs if x != y} or {0: op.inputs[0].type}
    with graph.subgraph() as body:
        for type in TensorType((), INT64), flag:
            graph.input(type)
        for index, type in carried.items():
            values[index] = graph.input(type)
        values = write_layers(network, graph, values)
        graph.output(holds(values), flag)
        for index, type in carried.items():
            graph.output(values[index], type)
    first = [inputs[index] for index in carried]
    last = graph.nodes("Loop", [None, holds(inputs), *first], [x.dtype for x in first], body=body)
    return list((dict(enumerate(inputs)) | dict(zip(carried, last, strict=True))).values())


def scanned(
    step: Callable[..., Sequence[Edge]], states: Sequence[Typed], sequences: Sequence[Typed]
) -> list[Edge]:
    """The last states, and then the outputs. Each of `sequences` has the type of one item.

    `step(*states, *items)` gives the next states, and then an output like the first of them.
    """
    graph, types = states[0][0].graph, [type for _, type in (*states, states[0])]
    with graph.subgraph() as body:
        made = step(*(graph.input(type) for _, type in (*states, *sequences)))
        for y, type in zip(made, types, strict=True):
            graph.output(y, type)
    inputs, dtypes = [x for x, _ in (*states, *sequences)], [type.dtype for type in types]
    return graph.nodes("Scan", inputs, dtypes, body=body, num_scan_inputs=len(sequences))
