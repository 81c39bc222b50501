"""Operators that call other graphs, and variables."""

from collections.abc import Sequence

from layerfold.dialect import Conditional, Network, Value, WhileLoop, constant_value, require
from layerfold.importers.refusals import supports
from layerfold.importers.tflite.flatbuffer import Subgraph
from layerfold.importers.tflite.graph import GraphImporter
from layerfold.importers.tflite.node import Node, converts, relabelled
from layerfold.importers.tflite.variables import arguments, callees, passed_on, uses


@converts("CALL_ONCE", "VAR_HANDLE")
def prepared(node: Node) -> Sequence[Value]:
    """These are dealt with before any layer is built."""
    return []


@converts("READ_VARIABLE")
def read_variable(node: Node) -> Value:
    return node.graph.read(node.graph.handles[node.tensor(0)])


@converts("ASSIGN_VARIABLE")
def assign_variable(node: Node) -> Sequence[Value]:
    node.graph.assign(node.graph.handles[node.tensor(0)], node.input(1))
    return []


class _Call:
    """What an operator passes to its graphs: its arguments, then the variables that they use."""

    def __init__(self, node: Node) -> None:
        self.node, outer, subgraphs = node, node.graph, node.graph.shared.subgraphs
        self.graphs = callees(node.operator, subgraphs)
        self.variables = list(dict(uses([node.operator], outer.handles, subgraphs)))
        given = arguments(node.operator)
        fits = all(len(graph.inputs) == len(given) for graph in self.graphs)
        require(fits, f"its graphs must take {len(given)} input(s)")
        self.arguments = {
            i: outer.value_of(x) for i, x in enumerate(given) if x not in outer.handles
        }
        self.operands = [*self.arguments.values(), *map(outer.read, self.variables)]

    def convert(self, graph: Subgraph, changing: Sequence[int] = ()) -> GraphImporter:
        """Constants and sizes are copied in, to be attributes or weights, unless they change."""
        outer = self.node.graph
        inner = GraphImporter(
            outer.shared, graph, passed_on(self.node.operator, graph, outer.handles)
        )
        network = inner.network
        sources = [network.input(f"x{index}", x.type) for index, x in enumerate(self.operands)]
        for (index, argument), source in zip(self.arguments.items(), sources, strict=False):
            if index not in changing and (data := constant_value(argument)) is not None:
                source = network.constant(data, name=graph.inputs[index].name, result=source.type)
            elif index not in changing:
                self.node.evaluator.pass_on({argument: source})
            inner.values[graph.inputs[index]] = source
        inner.variables.update(zip(self.variables, sources[len(self.arguments) :], strict=True))
        inner.convert()
        return inner

    def results(self, inner: GraphImporter) -> list[Value]:
        outputs = [each for each in inner.graph.outputs if each not in inner.handles]
        return [*map(inner.value_of, outputs), *map(inner.read, self.variables)]

    def returned(self, results: Sequence[Value]) -> Sequence[Value]:
        """Store the variables among `results`, and give the rest."""
        count = len(results) - len(self.variables)
        for variable, value in zip(self.variables, results[count:], strict=True):
            self.node.graph.assign(variable, value)
        return results[:count]


def _finished(
    inner: GraphImporter, results: Sequence[Value], like: Sequence[Value] = ()
) -> Network:
    """With `results` as its outputs, which take the types of `like`."""
    for index, value in enumerate(results):
        if index < len(like):
            supports(value.shape == like[index].shape, "with shapes that vary at run time")
            value = relabelled(value, like[index].type, f"y{index}")
        inner.network.output(f"y{index}", value)
    inner.drop_unused()
    return inner.network


@converts("IF")
def if_(node: Node) -> Sequence[Value]:
    call = _Call(node)
    first, second = map(call.convert, call.graphs)
    results = call.results(first)
    if not results:
        return []
    branches = _finished(first, results), _finished(second, call.results(second), results)
    return call.returned(node.build(Conditional, node.input(0), call.operands, *branches))


@converts("WHILE")
def while_(node: Node) -> Sequence[Value]:
    call = _Call(node)
    pairs = enumerate(zip(call.graphs[1].inputs, call.graphs[1].outputs, strict=False))
    changing = [index for index, (before, after) in pairs if before is not after]
    test, body = (call.convert(graph, changing) for graph in call.graphs)
    condition = _finished(test, [*map(test.value_of, test.graph.outputs)])
    unchanged = all(value.producer is None for value in test.variables.values())
    supports(unchanged, "with a condition that assigns a variable")
    carried = call.results(body)
    for place, (after, before) in enumerate(zip(carried, call.operands, strict=False)):
        carried[place] = body.network.respelled(after, before.shape)
    following = _finished(body, carried, call.operands)
    results = list(node.build(WhileLoop, call.operands, condition, following))
    for place, (index, argument) in enumerate(call.arguments.items()):
        results[place] = results[place] if index in changing else argument
    return call.returned(results)


@converts("STABLEHLO_COMPOSITE")
def composite(node: Node) -> Sequence[Value]:
    """An operator that comes with a graph which says what it does."""
    call = _Call(node)
    inner = call.convert(call.graphs[0])
    return call.returned(node.network.inline(_finished(inner, call.results(inner)), call.operands))
