"""A Network as an ONNX model: its signature, its states and its scales."""

from collections.abc import Iterable

import numpy as np

from layerfold.dialect import Network, Value, require
from layerfold.dialect.ports import Port
from layerfold.errors import quoted
from layerfold.exporters.onnx.files import write_model
from layerfold.exporters.onnx.forms import in_onnx_forms
from layerfold.exporters.onnx.graph import Edge, Graph
from layerfold.exporters.onnx.layers import refuse_missing, write_layers
from layerfold.exporters.onnx.quantization import scale_and_zero_point
from layerfold.support.files import PathLike


def save(network: Network, path: PathLike) -> None:
    """A state `s` becomes the input `past.s` and the output `present.s`, after the others."""
    network.verify()
    network, graph, names = in_onnx_forms(network), Graph(), dict[str, Edge]()

    def give(name: str, x: Edge) -> None:
        require(name, "ONNX needs a name for each input and output")
        require(name not in names, f"ONNX cannot give two tensors the name {quoted(name)}")
        names[name] = x

    for name, x in _named(network.arguments, network.sources, "past."):
        graph.edges[x] = graph.input(x.type)
        graph.measure(graph.edges[x], x.shape)
        give(name, graph.edges[x])
    write_layers(network, graph, [graph.edges[x] for x in network.sources])
    refuse_missing(graph)
    for name, y in _named(network.results, network.sinks, "present."):
        if names.get(name) is graph.edges[y]:  # An input may be the output of the same name.
            graph.body.outputs[names[name]] = y.type
        else:
            with graph.naming(name):
                give(name, graph.output(graph.edges[y], y.type))
    for name, state in network.states.items():
        if np.any(state.initial != state.value.type.zero_points):
            give(f"initial.{name}", graph.constant(state.initial, name))
    ends = (graph.body.inputs | graph.body.outputs).items()
    scales = {
        x: scale_and_zero_point(graph, t) for x, t in ends if t.quantization and t.axis is None
    }
    write_model(graph.body, {x: name for name, x in names.items()}, scales, path)


def _named(ports: Iterable[Port], values: Iterable[Value], prefix: str) -> list[tuple[str, Value]]:
    pairs = sorted(zip(ports, values, strict=True), key=lambda pair: pair[0].is_state)
    return [(prefix * port.is_state + port.name, value) for port, value in pairs]
