"""A TFLite model as a Network: its signature, its state, and the report of what layerfold lacks."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from layerfold.dialect import Network, TensorType
from layerfold.dialect.sizing import with_unified_names
from layerfold.errors import InputError, quoted, unknown
from layerfold.importers.options import ImportOptions
from layerfold.importers.shapes import input_shapes
from layerfold.importers.tflite import flatbuffer
from layerfold.importers.tflite.flatbuffer import Entry, Subgraph, Tensor
from layerfold.importers.tflite.graph import GraphImporter, Import
from layerfold.importers.tflite.node import tensor_type
from layerfold.importers.tflite.variables import Variable, callees, uses
from layerfold.reference import evaluate
from layerfold.support.limits import check_graphs
from layerfold.support.signature import Array


def import_tflite(content: bytes, options: ImportOptions) -> Network:
    """The main graph, or a signature's. Each layer is named after the tensor that it writes."""
    model = flatbuffer.read(content)
    entry, shared = _entry(model, options.signature), Import(model.subgraphs, options)
    check_graphs([entry.graph], partial(_contents, model))
    importer = GraphImporter(shared, entry.graph, {})
    network = importer.network
    declared = {name: tensor.shape for name, tensor in entry.inputs.items()}
    types = {}
    for name, shape in input_shapes(declared, options.shapes).items():
        with shared.noting("a model", name):
            types[name] = tensor_type(entry.inputs[name], shape)
    importer.values |= zip(
        map(entry.inputs.__getitem__, types), network.add_inputs(types), strict=True
    )
    shared.evaluator.sizes.taken.update(network.open_sizes)
    states = _declare_states(importer)
    importer.convert()
    if not shared.missing:  # No operator has looked at an output that is a constant.
        for name, tensor in entry.outputs.items():
            with shared.noting("a model", name):
                importer.value_of(tensor)
    shared.missing.report()
    network.add_outputs({name: importer.value_of(y) for name, y in entry.outputs.items()})
    for variable, name in states.items():
        network.update(name, importer.variables[variable])
    importer.drop_unused()
    return with_unified_names(network)


def _contents(model: flatbuffer.Model, graph: Subgraph) -> tuple[int, list[Subgraph]]:
    called = [each for operator in graph.operators for each in callees(operator, model.subgraphs)]
    return len(graph.operators), called


def _entry(model: flatbuffer.Model, signature: str | None) -> Entry:
    if signature is None:
        main = model.subgraphs[0]
        return Entry(main, _by_unique_name(main.inputs), _by_unique_name(main.outputs))
    if not model.signatures:
        raise InputError(f"it has no signatures, so {quoted(signature)} cannot be chosen")
    if signature not in model.signatures:
        raise InputError(unknown("signature", signature, model.signatures))
    return model.signatures[signature]


def _by_unique_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for index, tensor in enumerate(tensors):
        named[f"{tensor.name}_{index}" if tensor.name in named else tensor.name] = tensor
    return named


def _declare_states(main: GraphImporter) -> dict[Variable, str]:
    """Each variable but those that the caller gives as inputs, with the name of its state."""
    shared = main.shared
    names: dict[Variable, str] = {}
    # CALL_ONCE comes first in a graph, so a variable gets the type of its initial value.
    types: dict[Variable, TensorType] = {}
    for variable, tensor in uses(main.graph.operators, main.handles, shared.subgraphs):
        with shared.noting("a variable", tensor.name):
            types.setdefault(variable, tensor_type(tensor))
    initial = _initial_values(main, types)
    for index, (variable, type) in enumerate(types.items()):
        if isinstance(variable, Tensor) and variable in main.values:
            main.variables[variable] = main.values.pop(variable)
            continue
        if isinstance(variable, Tensor) and type.dtype == "uint8":
            initial.setdefault(variable, np.zeros(type.shape, type.dtype))  # As in LiteRT.
        name = variable if isinstance(variable, str) else variable.name
        names[variable] = f"{name}_{index}" if name in names.values() else name
        main.variables[variable] = main.network.state(names[variable], type, initial.get(variable))
    return names


def _initial_values(
    main: GraphImporter, types: dict[Variable, TensorType]
) -> dict[Variable, Array]:
    """What CALL_ONCE leaves in the variables. It takes no inputs, so it is run now."""
    shared = main.shared
    initial: dict[Variable, Array] = {}
    for operator in main.graph.operators:
        if operator.name == "CALL_ONCE":
            importer = GraphImporter(shared, callees(operator, shared.subgraphs)[0], {})
            network = importer.network
            for index, (variable, type) in enumerate(types.items()):
                importer.variables[variable] = network.state(
                    str(index), type, initial.get(variable)
                )
            importer.convert()
            for index, value in enumerate(importer.variables.values()):
                network.output(str(index), value)
            if not shared.missing:
                initial = dict(zip(types, evaluate(network, []), strict=True))
    return initial
