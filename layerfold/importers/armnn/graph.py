"""Walking Arm NN's layers, and gathering everything in them that layerfold lacks."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from layerfold.dialect import Network, Value, require
from layerfold.dialect.verifier import check_declared
from layerfold.errors import NetworkError, UnsupportedError, quoted
from layerfold.importers.armnn.flatbuffer import Graph, Layer, Slot, Tensor
from layerfold.importers.armnn.node import CONVERTERS, Node, constant, full_shape
from layerfold.importers.armnn.structural import stand_in
from layerfold.importers.options import ImportOptions
from layerfold.importers.refusals import Shortfall, converting, supports
from layerfold.importers.values import reshaped


def name_of(layer: Layer) -> str:
    """The NNAPI driver names no layer."""
    return layer.name or f"{layer.kind}_{layer.index}"


class GraphImporter:
    """Give it the `values` of the graph's inputs, then `convert`."""

    def __init__(self, graph: Graph, options: ImportOptions) -> None:
        self.graph, self.options = graph, options
        self.network, self.missing = Network(), Shortfall()
        self.layers = {layer.index: layer for layer in graph.layers}
        require(len(self.layers) == len(graph.layers), "two layers have the same index")
        self.tensors = {slot: x for layer in graph.layers for slot, x in _outputs(layer).items()}
        self.used = {each.source for layer in graph.layers for each in layer.inputs}
        self.values: dict[Slot, Value] = {}
        self.is_resized = False
        """Whether an input has another shape than the one that the others were declared for."""

    def convert(self) -> None:
        for layer in self._ordered():
            name = name_of(layer)
            with converting(name, layer.kind), self.network.naming(name):
                if layer.kind not in ("Constant", "Input", "Output"):
                    self._convert(Node(self, layer))
                elif layer.unsupported:
                    self.missing.note(f"{layer.kind} with {' and '.join(layer.unsupported)}", name)
                    self.missing.report()
        self.missing.report()

    def _ordered(self) -> Iterator[Layer]:
        """Each after those that it reads, and otherwise as in the file."""
        layers, sorter = self.graph.layers, TopologicalSorter[int]()
        places = {layer.index: place for place, layer in enumerate(layers)}
        for place, layer in enumerate(layers):
            is_connected = all(each.source in self.tensors for each in layer.inputs)
            message = f"layer {quoted(name_of(layer))} reads an output that no layer has"
            require(is_connected, message)
            sorter.add(place, *(places[each.source.layer] for each in layer.inputs))
        try:
            sorter.prepare()
        except CycleError as error:
            name = name_of(layers[error.args[1][0]])
            raise NetworkError(f"layer {quoted(name)} depends on itself") from None
        ready: list[int] = []
        while sorter.is_active():
            for place in sorter.get_ready():
                heapq.heappush(ready, place)
            yield layers[place := heapq.heappop(ready)]
            sorter.done(place)

    def _convert(self, node: Node) -> None:
        layer = node.layer
        try:
            supports(layer.kind in CONVERTERS, "")
            supports(not layer.unsupported, f"with {' and '.join(layer.unsupported)}")
            converted = CONVERTERS[layer.kind](node)
        except UnsupportedError as error:
            has_types = layer.outputs and all(map(full_shape, layer.outputs.values()))
            if not (has_types and self.options.stand_ins):
                self.missing.note(f"{layer.kind} {error}".strip(), name_of(layer))
            if not has_types:
                raise self.missing.error() from None
            converted = stand_in(node)
        results = [converted] if isinstance(converted, Value) else converted
        require(len(results) == len(layer.outputs), f"it has {len(results)} output(s)")
        for (slot, tensor), y in zip(layer.outputs.items(), results, strict=True):
            if slot in self.used:
                message = f"its result is {y.type}, but the file says {tensor.dtype}"
                require(y.type.dtype == tensor.dtype, message)
                self.values[slot] = self._as_declared(y if y.rank else reshaped(y, (1,)), tensor)

    def _as_declared(self, x: Value, tensor: Tensor) -> Value:
        """In the declared shape, which Arm NN lets differ from the inferred in axes of size 1."""
        shape = full_shape(tensor)
        if shape is None or x.type.is_open or self.is_resized:
            rank = len(tensor.shape or x.shape)
            require(rank == x.rank, f"its result is {x.type}, but is declared with {rank} axes")
            return x
        is_strict = self.options.validate_shapes and not self.options.allow_expanded_dims
        check_declared([x.type], [x.type.with_shape(shape)], not is_strict, "declared")
        return reshaped(x, shape)

    def value_of(self, slot: Slot) -> Value:
        """A Constant layer is added when it is first read."""
        if slot not in self.values:
            name = name_of(self.layers[slot.layer])
            with converting(name, "Constant"):
                self.values[slot] = constant(self.network, self.tensors[slot], name)
        return self.values[slot]


def _outputs(layer: Layer) -> dict[Slot, Tensor]:
    """The layers that read a Constant go by its output's type, not by that of what it stores."""
    if layer.kind != "Constant":
        return {} if layer.kind == "Output" else layer.outputs
    is_whole = "value" in layer.tensors and len(layer.outputs) == 1
    require(is_whole, f"layer {quoted(name_of(layer))} (Constant): it needs data, and one output")
    stored = layer.tensors["value"]
    return {
        slot: replace(x, words=stored.words) if full_shape(x) else stored
        for slot, x in layer.outputs.items()
    }
