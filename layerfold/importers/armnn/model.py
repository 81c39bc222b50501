"""An Arm NN file as a Network, whose inputs and outputs are in the order of their binding ids."""

import numpy as np

from layerfold.dialect import Network, require
from layerfold.dialect.guards import find_guards
from layerfold.dialect.sizing import with_unified_names
from layerfold.errors import InputError, quoted
from layerfold.importers.armnn import (  # noqa: F401  Each family registers its layers.
    blocks,
    control,
    convolution,
    detection,
    elementwise,
    flatbuffer,
    indexing,
    matrix,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    resize,
    slicing,
    structural,
)
from layerfold.importers.armnn.flatbuffer import Graph, Layer
from layerfold.importers.armnn.graph import GraphImporter
from layerfold.importers.armnn.node import Node, tensor_type
from layerfold.importers.options import ImportOptions
from layerfold.importers.refusals import converting
from layerfold.importers.shapes import input_shapes


def import_armnn(content: bytes, options: ImportOptions) -> Network:
    if options.signature is not None:
        raise InputError("only a TFLite model has signatures")
    graph = flatbuffer.read(content)
    importer = GraphImporter(graph, options)
    _add_inputs(importer)
    importer.convert()
    network, outputs = importer.network, {}
    for name, layer in _bound(graph, "Output").items():
        with converting(name, "Output"), network.naming(name):
            outputs[name] = Node(importer, layer).x
    require(outputs, "it has no Output layer")
    network.add_outputs(outputs)
    network.erase_dead()
    find_guards(network)
    return with_unified_names(network)


def _bound(graph: Graph, kind: str) -> dict[str, Layer]:
    """By name. A layer with none, or with another's, is told apart by its binding id."""
    named: dict[str, Layer] = {}
    for layer in sorted((x for x in graph.layers if x.kind == kind), key=lambda x: x.binding_id):
        name = layer.name or f"{kind.lower()}{layer.binding_id}"
        name = f"{name}_{layer.binding_id}" if name in named else name
        require(name not in named, f"two {kind} layers are both named {quoted(name)}")
        named[name] = layer
    return named


def _add_inputs(importer: GraphImporter) -> None:
    layers, given = _bound(importer.graph, "Input"), importer.options.shapes
    slots, declared, types = {}, {}, {}
    for name, layer in layers.items():
        require(len(layer.outputs) == 1, f"input {quoted(name)} must be one tensor")
        ((slots[name], tensor),) = layer.outputs.items()
        if tensor.shape is None and name not in given:
            raise InputError(f"input {quoted(name)} has no shape; give it with --shape NAME=1x2x3")
        declared[name] = tensor.shape or (None,) * np.size(given[name])
    for name, shape in input_shapes(declared, given).items():
        with converting(name, "Input"):
            types[name] = tensor_type(importer.tensors[slots[name]], shape)
        pairs = zip(declared[name], shape, strict=True)
        importer.is_resized |= any(old not in (None, new) for old, new in pairs)
    importer.values |= zip(slots.values(), importer.network.add_inputs(types), strict=True)
