"""Writing a network's layers, each by the function that is registered for its op."""

from collections.abc import Sequence
from functools import singledispatch

from layerfold.dialect import Network, Op, StandIn
from layerfold.dialect.op import is_built_in
from layerfold.errors import UnsupportedError, printable, quoted
from layerfold.exporters.onnx.graph import Edge, Graph


@singledispatch
def write(op: Op, graph: Graph, *operands: Edge) -> Edge | Sequence[Edge]:
    """Add nodes for `op`, which is in the form that `forms` gives it, and return its results."""
    raise UnsupportedError("")


def write_layers(network: Network, graph: Graph, inputs: Sequence[Edge]) -> list[Edge]:
    """Its outputs. It goes on past a layer that cannot be written, so that all are named."""
    graph.edges.update(zip(network.sources, inputs, strict=True))
    for op in network.ops:
        # A user's op may derive from one of ours, and mean something else.
        writer = write if is_built_in(type(op)) else write.dispatch(object)
        try:
            with graph.naming(op.name):
                made = writer(op, graph, *(graph.edges[x] for x in op.operands))
        except UnsupportedError as error:
            what = op.operator if isinstance(op, StandIn) else f"nn.{op.mnemonic} {error}".strip()
            graph.missing.setdefault(what, []).append(op.name)
            made = [Edge(graph, y.type.dtype) for y in op.results]
            for subgraph in op.subgraphs.values():
                write_layers(subgraph, graph, [Edge(graph, x.type.dtype) for x in subgraph.sources])
        graph.edges.update(zip(op.results, [made] if isinstance(made, Edge) else made, strict=True))
    return [graph.edges[y] for y in network.sinks]


def refuse_missing(graph: Graph) -> None:
    lines = [
        f"\n  {printable(what)}: {quoted(first)}" + f" and {len(others)} more" * bool(others)
        for what, (first, *others) in sorted(graph.missing.items())
    ]
    if lines:
        advice = "replace those layers first, with a rule or a pass"
        raise UnsupportedError(f"ONNX cannot hold{''.join(lines)}\n{advice}", sorted(graph.missing))
