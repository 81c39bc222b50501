"""Dropping what no output needs, and naming the nodes and tensors that are left."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from layerfold.exporters.onnx.graph import Body, Edge, Node

# Of a layer's nodes, the first that is none of these has the layer's own name.
_HELPERS = {
    *("Cast", "DequantizeLinear", "QuantizeLinear", "Identity"),
    *("Concat", "Expand", "Pad", "Reshape", "Slice", "Transpose"),
}


def subgraphs(node: Node) -> list[Body]:
    return [each for each in node.attributes.values() if isinstance(each, Body)]


def bodies(body: Body) -> Iterator[Body]:
    yield body
    for inner in (each for node in body.nodes for each in subgraphs(node)):
        yield from bodies(inner)


def prune(body: Body, live: set[Edge | None]) -> None:
    live.update(body.outputs)
    kept = []
    for node in reversed(body.nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.inputs)
            for inner in subgraphs(node):
                prune(inner, live)
    body.nodes, body.constants = kept[::-1], [x for x in body.constants if x in live]


class _Namespace:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken, self._counts = {"", *taken}, Counter[str]()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def all_names(main: Body, given: Mapping[Edge, str]) -> dict[Node | Edge, str]:
    """A layer's other nodes are `layer/Operator`, and a tensor is named after its node."""
    nodes, chief = [node for body in bodies(main) for node in body.nodes], dict[str, Node]()
    for node in sorted(nodes, key=lambda each: each.operator in _HELPERS):
        chief.setdefault(node.layer, node)
    names: dict[Node | Edge, str] = {node: layer for layer, node in chief.items() if layer}
    names.update(given.items())
    of_nodes, of_edges = _Namespace(chief), _Namespace(given.values())
    for x in (each for body in bodies(main) for each in (*body.inputs, *body.constants)):
        names[x] = names.get(x) or of_edges.fresh(x.stem)
    for node in nodes:
        names[node] = names.get(node) or of_nodes.fresh(f"{node.layer}/{node.operator}")
        for y in node.outputs:
            names[y] = names.get(y) or of_edges.fresh(names[node])
    return names
