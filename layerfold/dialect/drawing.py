"""A network as a Graphviz graph."""

import subprocess
from typing import cast

import graphviz
import numpy as np

from layerfold.dialect.graph import Graph
from layerfold.dialect.op import Op, Value
from layerfold.dialect.ops.matrix import multiply_adds
from layerfold.dialect.ops.structural import Constant
from layerfold.errors import printable

_LONGEST_LINE = 60
# Graphviz can take hours over a graph that is large, or small and tangled.
_MOST_DRAWN, _MOST_SECONDS = 3000, 5


def draw(graph: Graph) -> str:
    """Constants are listed in the layers that read them, and are nodes only if none does."""
    font = {"fontname": "sans-serif", "fontsize": "11"}
    boxes = {"shape": "box", "style": "rounded,filled", "fillcolor": "white"}
    picture = graphviz.Digraph(node_attr=font | boxes, edge_attr=font | {"fontsize": "9"})
    nodes: dict[Value, str] = {}
    for index, (port, value) in enumerate(zip(graph.arguments, graph.sources, strict=True)):
        nodes[value] = f"in{index}"
        picture.node(nodes[value], _label(str(port)), shape="ellipse")
    for index, op in enumerate(graph.ops):
        if isinstance(op, Constant) and op.result.users and not op.result.is_output:
            continue
        nodes |= dict.fromkeys(op.results, node := f"op{index}")
        known = [f"constant {x.type}" for x in op.operands if x not in nodes]
        lines = map(_shortened, (op.name, f"nn.{op.mnemonic}", *_fields(op), *known))
        tint = {"fillcolor": "#dde8f4"} if multiply_adds(op) else {}
        picture.node(node, _label(*lines), tooltip=_label(op.name), **tint)
        for operand in filter(nodes.__contains__, op.operands):
            picture.edge(nodes[operand], node, _label(str(operand.type)))
    for index, (port, value) in enumerate(zip(graph.results, graph.sinks, strict=True)):
        picture.node(f"out{index}", _label(str(port)), shape="ellipse")
        picture.edge(nodes[value], f"out{index}", _label(str(value.type)))
    return str(picture.source)


def picture_of(graph: Graph) -> str | None:
    """As SVG, if Graphviz is installed and can lay it out soon."""
    if len(graph.body.operations) + len(graph.body.arguments) > _MOST_DRAWN:
        return None
    try:
        return subprocess.check_output(
            ["dot", "-Tsvg"],
            input=draw(graph),
            encoding="utf-8",
            stderr=subprocess.DEVNULL,
            timeout=_MOST_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _fields(op: Op) -> list[str]:
    given = {name: value for name, value in op.attributes.items() if name in op.mlir.attributes}
    return [f"{name} = {x}" for name, x in given.items() if not isinstance(x, np.ndarray)]


def _shortened(line: str) -> str:
    """A converter's long names differ at both ends."""
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE + 3 else f"{line[:half]}...{line[-half:]}"


def _label(*lines: str) -> str:
    """Graphviz reads escapes, entities and, between angle brackets, HTML."""
    escaped = (graphviz.escape(printable(line).replace("&", "&amp;")) for line in lines)
    return cast(str, graphviz.nohtml("\\n".join(escaped)))
