"""An ONNX model as a Network."""

from collections.abc import Mapping

from layerfold.dialect import Network, TensorType, Value, apply_rules
from layerfold.errors import InputError, blaming, quoted
from layerfold.importers.onnx import qdq
from layerfold.importers.onnx.graph import Import, Scope
from layerfold.importers.onnx.source import Source
from layerfold.importers.options import ImportOptions
from layerfold.importers.shapes import fix_shapes
from layerfold.importers.values import plain
from layerfold.support.signature import Array, Shape, Shapes


def import_onnx(
    source: Source, options: ImportOptions, constants: Mapping[str, Array] | None = None
) -> Network:
    """Inputs that are among `constants` become those. Each layer is named after its node."""
    if options.signature is not None:
        raise InputError("only a TFLite model has signatures")
    shared, network, constants = Import(source, options), Network(), constants or {}
    scope = Scope(shared, network, source.opset, dict(source.detached))
    types = {}
    for name, shape in _shapes(source, options.shapes).items():
        with blaming(f"input {quoted(name)}"):
            types[name] = TensorType(shape, source.dtype(name))
        if name in constants:
            scope.values[name] = network.constant(constants[name], name=name)
            del types[name]
    scope.values |= zip(types, network.add_inputs(types), strict=True)
    results = scope.convert(source.graph)
    shared.missing.report()
    outputs: dict[str, Value] = {}
    for index, (declared, value) in enumerate(zip(source.graph.output, results, strict=True)):
        assert value
        name = declared.name
        while name in outputs:
            name += f"_{index}"
        with network.naming(value.producer.name if value.producer else name):
            outputs[name] = plain(value)
    network.add_outputs(outputs)
    network.erase_dead()
    apply_rules(network, qdq.RULES)
    return network


def _shapes(source: Source, given: Shapes) -> dict[str, Shape]:
    """A size that is given for a named dimension serves each input that has that name."""
    dimensions = {name: type.tensor_type.shape.dim for name, type in source.inputs.items()}
    named = {
        each.dim_param: size
        for name, shape in given.items()
        for each, size in zip(dimensions.get(name, ()), shape, strict=False)
        if each.dim_param.strip("?") and each.dim_param != "None"
    }
    declared: dict[str, list[int | None]] = {}
    for name, type in source.inputs.items():
        if not type.tensor_type.HasField("shape"):
            source.dtype(name)
            if name not in given:
                flag = f"--shape {quoted(f'{name}=1x3x224x224')}"
                raise InputError(f"input {quoted(name)} has no shape; give one, as in {flag}")
            declared[name] = [None] * len(given[name])
            continue
        declared[name] = [
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else named.get(x.dim_param)
            for x in dimensions[name]
        ]
    return fix_shapes(declared, given)
