"""A network as a Graphviz graph."""

from typing import cast

import graphviz
import numpy as np

from layerfold.dialect.graph import Graph
from layerfold.dialect.op import Op, Value
from layerfold.dialect.structural import Constant
from layerfold.errors import printable

_LONGEST_LINE = 60


def draw(graph: Graph) -> str:
    """Constants are listed in the layers that read them, and are nodes only if none does."""
    picture = graphviz.Digraph(node_attr={"shape": "box"}, edge_attr={"fontsize": "10"})
    nodes: dict[Value, str] = {}
    for index, (port, value) in enumerate(zip(graph.arguments, graph.sources, strict=True)):
        nodes[value] = f"in{index}"
        picture.node(nodes[value], _label(str(port)), shape="ellipse")
    for index, op in enumerate(graph.ops):
        if isinstance(op, Constant) and op.result.users and not op.result.is_output:
            continue
        nodes |= dict.fromkeys(op.results, node := f"op{index}")
        known = [f"constant {x.type}" for x in op.operands if x not in nodes]
        picture.node(node, _label(op.name, f"nn.{op.mnemonic}", *_fields(op), *known))
        for operand in filter(nodes.__contains__, op.operands):
            picture.edge(nodes[operand], node, _label(str(operand.type)))
    for index, (port, value) in enumerate(zip(graph.results, graph.sinks, strict=True)):
        picture.node(f"out{index}", _label(str(port)), shape="ellipse")
        picture.edge(nodes[value], f"out{index}", _label(str(value.type)))
    return str(picture.source)


def _fields(op: Op) -> list[str]:
    given = {name: value for name, value in op.attributes.items() if name in op.mlir.attributes}
    lines = [
        f"{name} = {value}" for name, value in given.items() if not isinstance(value, np.ndarray)
    ]
    return [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in lines]


def _label(*lines: str) -> str:
    """Graphviz reads escapes, entities and, between angle brackets, HTML."""
    escaped = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines)
    return cast(str, graphviz.nohtml("\\n".join(escaped)))
